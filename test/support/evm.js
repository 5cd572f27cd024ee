/** A funded account on the network of examples/evm. */
import { createFeeMarket1559Tx } from '@ethereumjs/tx'
import { createAddressFromPrivateKey, createAddressFromString } from '@ethereumjs/util'
import { createCommon, DEVNET } from '../../examples/dist/evm/network.js'
import { mineBlock } from '../../examples/dist/evm/node.js'

const ALICE_KEY = new Uint8Array(32).fill(1)
export const ALICE = createAddressFromPrivateKey(ALICE_KEY)
export const BOB = createAddressFromString(`0x${'b0'.repeat(20)}`)
export const NETWORK = { ...DEVNET, alloc: { [ALICE]: { balance: '0xde0b6b3a7640000' } } }

export function signTx(nonce, overrides, common = createCommon(NETWORK)) {
  const fields = { nonce, to: BOB, value: 1, gasLimit: 21_000, maxFeePerGas: 10n ** 10n, maxPriorityFeePerGas: 1 }
  return createFeeMarket1559Tx({ ...fields, ...overrides }, { common })
    .sign(ALICE_KEY)
    .serialize()
}

/** Mines and imports a block with one transaction from Alice. */
export async function extendChain(ports, overrides) {
  const { nonce } = await ports.mempool.pending(ALICE.bytes)
  const [txVerdict] = await ports.mempool.add([signTx(nonce, overrides)])
  const block = await mineBlock(ports)
  for (const verdict of [txVerdict, ...(await ports.chain.import([block]))])
    if (verdict.outcome !== 'accepted') throw new Error(`expected accepted, got ${JSON.stringify(verdict)}`)
  return block
}
