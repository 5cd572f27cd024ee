/** A chain of blocks that are full of transfers between funded accounts. */
import { createBlock, createBlockFromRLP } from '@ethereumjs/block'
import { parseGethGenesisState } from '@ethereumjs/common'
import { MerklePatriciaTrie } from '@ethereumjs/mpt'
import { Caches, MerkleStateManager } from '@ethereumjs/statemanager'
import { createLegacyTx } from '@ethereumjs/tx'
import { createAddressFromPublicKey, privateToPublic } from '@ethereumjs/util'
import { createVM, runBlock } from '@ethereumjs/vm'
import { createGenesis } from '../../../examples/dist/evm/chain-rules.js'
import { keccak256 } from '../../../examples/dist/evm/encoding.js'
import { createCommon, DEVNET } from '../../../examples/dist/evm/network.js'
import { setSender } from '../../../examples/dist/evm/verifier.js'
import type { GethGenesis } from '@ethereumjs/common'
import type { VM } from '@ethereumjs/vm'

/** A larger block would hide the node's cost for each block, and a run would take hours. */
export const TRANSFERS_PER_BLOCK = 20
const TRANSFER_GAS = 21_000
/** Enough that the transfers of a block change different branches of the trie. */
const ACCOUNT_COUNT = 1000
/** Coprime to `ACCOUNT_COUNT`, so that every account receives. */
const RECIPIENT_STRIDE = 337
/** At this interval the difficulty stays constant. */
const BLOCK_SECONDS = 12n

export interface Workload {
  network: GethGenesis
  genesis: Uint8Array
  blocks: Uint8Array[]
  /** Of each transaction's sender, by block. */
  publicKeys: Uint8Array[][]
  stateRoot: Uint8Array
}

/** One VM for all blocks. Its trie is a `Map` of bytes, and its caches hold every account. */
export async function createMemoryVm(network: GethGenesis): Promise<VM> {
  const common = createCommon(network)
  const trie = new MerklePatriciaTrie({ common, useKeyHashing: true })
  const stateManager = new MerkleStateManager({ common, trie, caches: new Caches() })
  await stateManager.generateCanonicalGenesis(parseGethGenesisState(network))
  return createVM({ common, stateManager, setHardfork: true })
}

export async function createWorkload(blockCount: number): Promise<Workload> {
  const accounts = Array.from({ length: ACCOUNT_COUNT }, (_, index) => {
    const privateKey = keccak256(Buffer.from(`account ${index}`))
    const publicKey = privateToPublic(privateKey)
    return { privateKey, publicKey, address: createAddressFromPublicKey(publicKey) }
  })
  // Berlin's rules. From London on, each full block raises the base fee by an eighth, which overflows within 1,500.
  const { londonBlock: _london, ...config } = DEVNET.config
  const network: GethGenesis = {
    ...DEVNET,
    config: Object.fromEntries(Object.entries(config).filter(([name]) => !name.endsWith('Time'))) as typeof config,
    difficulty: '0x20000',
    gasLimit: `0x${(TRANSFERS_PER_BLOCK * TRANSFER_GAS).toString(16)}`,
    alloc: Object.fromEntries(accounts.map(({ address }) => [address.toString(), { balance: '0xffffffffffffffff' }]))
  }
  const vm = await createMemoryVm(network)
  const { common } = vm
  const genesis = await createGenesis(network)
  const [blocks, publicKeys]: [Uint8Array[], Uint8Array[][]] = [[], []]
  let parent = createBlockFromRLP(genesis, { common }).header
  vm.events.on('afterBlock', ({ block }) => {
    blocks.push(block.serialize())
    parent = block.header
  })

  while (blocks.length < blockCount) {
    const serials = Array.from(
      { length: TRANSFERS_PER_BLOCK },
      (_, index) => blocks.length * TRANSFERS_PER_BLOCK + index
    )
    const transactions = serials.map(serial => {
      const to = accounts[(serial * RECIPIENT_STRIDE + 1) % ACCOUNT_COUNT]!.address
      const fields = { to, nonce: Math.floor(serial / ACCOUNT_COUNT), value: 1, gasLimit: TRANSFER_GAS, gasPrice: 1 }
      return createLegacyTx(fields, { common }).sign(accounts[serial % ACCOUNT_COUNT]!.privateKey)
    })
    const { number, timestamp, gasLimit } = parent
    const header = { parentHash: parent.hash(), number: number + 1n, timestamp: timestamp + BLOCK_SECONDS, gasLimit }
    const block = createBlock({ header, transactions }, { common, calcDifficultyFromHeader: parent })
    const senderKeys = serials.map(serial => accounts[serial % ACCOUNT_COUNT]!.publicKey)
    senderKeys.forEach((publicKey, index) => setSender(block.transactions[index]!, { publicKey }))
    publicKeys.push(senderKeys)
    const { gasUsed } = await runBlock(vm, { block, generate: true, skipBlockValidation: true, clearCache: false })
    if (gasUsed !== gasLimit) throw new Error(`block ${header.number} is not full: ${gasUsed} of ${gasLimit} gas`)
  }
  return { network, genesis, blocks, publicKeys, stateRoot: parent.stateRoot }
}
