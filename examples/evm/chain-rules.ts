/** Ethereum's execution rules. There is no consensus: no seal or signature is required, and the longest branch wins. */
import { createBlock, createBlockFromRLP } from '@ethereumjs/block'
import { ConsensusType, parseGethGenesisState } from '@ethereumjs/common'
import { MerkleStateManager } from '@ethereumjs/statemanager'
import { KECCAK256_RLP } from '@ethereumjs/util'
import { runBlock } from '@ethereumjs/vm'
import { asError, equalBytes, invalid } from 'chainmesh'
import { compact, decodeTxs, getHeader, getLink, keccak256 } from './encoding.js'
import { createCommon } from './network.js'
import { setSender } from './verifier.js'
import { HEAD_KEY, readHead, StoreVm } from './vm.js'
import type { Block, BlockHeader } from '@ethereumjs/block'
import type { GethGenesis } from '@ethereumjs/common'
import type { VM } from '@ethereumjs/vm'
import type { AppliedBlock, ChainRules } from 'chainmesh'

/** An uncle is at most this many blocks older than the block that includes it. */
const MAX_UNCLE_DEPTH = 6n
/** A VM's caches only grow, so it is replaced after this many blocks. */
const BLOCKS_PER_VM = 256

export async function createGenesis(network: GethGenesis): Promise<Uint8Array> {
  const common = createCommon(network)
  const stateManager = new MerkleStateManager({ common })
  await stateManager.generateCanonicalGenesis(parseGethGenesisState(network))
  // geth writes `null` for the fields of later forks.
  const fields = Object.entries(common.genesis()).filter(([, value]) => value !== null)
  const header = { ...Object.fromEntries(fields), stateRoot: await stateManager.getStateRoot() }
  return createBlock({ header }, { common, setHardfork: true }).serialize()
}

export function createChainRules(network: GethGenesis): ChainRules {
  const common = createCommon(network)
  // The VM that executed the last valid block has warm caches for that block's child.
  let previous: { hash: Uint8Array; storeVm: StoreVm } | undefined
  return {
    link: getLink,
    txs: decodeTxs,
    txId: keccak256,
    compact,
    verify: { module: new URL('./verifier.js', import.meta.url), params: { chainId: network.config.chainId } },
    async apply({ block, hash, parent: parentHash, height, verified, hashAt }, state) {
      const parent = height === 0 ? undefined : readHead(state, common)
      const storeVm =
        previous !== undefined && equalBytes(previous.hash, parentHash) && height % BLOCKS_PER_VM !== 0
          ? previous.storeVm
          : new StoreVm(common, parent?.stateRoot ?? KECCAK256_RLP)
      previous = undefined
      state.put(HEAD_KEY, getHeader(block))
      return storeVm.run({ state, hashAt }, async vm => {
        if (parent === undefined) return vm.stateManager.generateCanonicalGenesis!(parseGethGenesisState(network))
        try {
          await executeBlock(vm, { block, verified }, parent)
        } catch (error) {
          return invalid('BAD_BLOCK', asError(error).message)
        }
        previous = { hash: new Uint8Array(hash), storeVm }
        return undefined
      })
    }
  }
}

/** Throws unless the block is valid on `parent`. `runBlock` checks its transactions, receipts, gas and state root. */
export async function executeBlock(
  vm: VM,
  { block: bytes, verified }: Pick<AppliedBlock, 'block' | 'verified'>,
  parent: BlockHeader
): Promise<Block> {
  const block = createBlockFromRLP(bytes, { common: vm.common, setHardfork: true })
  // The decoder gives defaults to missing fields.
  if (!equalBytes(block.serialize(), bytes)) throw new Error('the block is not in the canonical encoding of its fork')
  verified.forEach((value, index) => setSender(block.transactions[index]!, value))
  checkHeader(block.header, parent)
  block.validateBlobTransactions(parent)
  for (const uncle of block.uncleHeaders) await checkUncle(vm, uncle, block.header.number)
  await runBlock(vm, { block, skipHeaderValidation: true, validateBlockSize: true, clearCache: false })
  return block
}

function checkHeader(header: BlockHeader, parent: BlockHeader): void {
  const { common, number, timestamp, difficulty, baseFeePerGas } = header
  if (number !== parent.number + 1n) throw new Error(`number ${number} does not follow the parent's ${parent.number}`)
  if (timestamp <= parent.timestamp) throw new Error(`timestamp ${timestamp} is not after ${parent.timestamp}`)
  header.validateGasLimit(parent)
  if (common.consensusType() === ConsensusType.ProofOfWork && difficulty !== header.ethashCanonicalDifficulty(parent))
    throw new Error(`difficulty ${difficulty} does not follow from the parent`)
  // The decoder checks the first base fee.
  if (parent.baseFeePerGas !== undefined && baseFeePerGas !== parent.calcNextBaseFee())
    throw new Error(`base fee ${baseFeePerGas} is not the expected ${parent.calcNextBaseFee()}`)
}

async function checkUncle({ blockchain }: VM, uncle: BlockHeader, blockNumber: bigint): Promise<void> {
  const isAncestor = async (hash: Uint8Array, height: bigint): Promise<boolean> =>
    equalBytes((await blockchain.getBlock(Number(height))).hash(), hash)
  const { number, parentHash } = uncle
  const isRecent = number > 0n && number < blockNumber && blockNumber - number <= MAX_UNCLE_DEPTH
  if (!isRecent || !(await isAncestor(parentHash, number - 1n)) || (await isAncestor(uncle.hash(), number)))
    throw new Error(`the uncle with number ${number} is not a sibling of a recent ancestor`)
}
