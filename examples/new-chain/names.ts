/**
 * A registry of names, where the first claim wins. A transaction is the text `name=owner`.
 * A block is its parent's hash, a 4-byte nonce that proves a little work, and then its claims.
 */
import { asBuffer, invalid, obsolete, packItems, sha256, unpackItems } from 'chainmesh'
import type { ChainRules, PoolRules } from 'chainmesh'

const [NONCE_OFFSET, CLAIMS_OFFSET] = [32, 36]
export const MAX_CLAIMS = 1000
export const genesis = new Uint8Array(CLAIMS_OFFSET)

export const toText = (bytes: Uint8Array): string => asBuffer(bytes).toString()
const getName = (claim: Uint8Array): Uint8Array => Buffer.from(toText(claim).split('=')[0]!)
const hasWork = (block: Uint8Array): boolean => sha256(block)[0] === 0

// A rule returns nothing for bytes that it accepts. Links, ids and fork choice are left to the store's defaults.
export const chainRules: ChainRules = {
  txs: block => (block.length < CLAIMS_OFFSET ? undefined : unpackItems(block.subarray(CLAIMS_OFFSET), MAX_CLAIMS)),
  verify: {
    verifyTx: claim =>
      /^\w{1,32}=\w{1,32}$/.test(toText(claim))
        ? undefined
        : invalid('BAD_CLAIM', 'expected a claim of the form name=owner'),
    verifyBlock: block =>
      hasWork(block) ? undefined : invalid('NO_WORK', 'the block hash must start with a zero byte')
  },
  // The store commits these writes with the block, and undoes them if the block loses a fork.
  apply({ txs }, state) {
    for (const claim of txs) {
      if (state.get(getName(claim)) !== undefined)
        return invalid('TAKEN', `duplicate claim of ${toText(getName(claim))}`)
      state.put(getName(claim), claim)
    }
    return undefined
  }
}

export const poolRules: PoolRules = {
  // Two claims to one name conflict, so the pool keeps only one of them.
  describe: claim => ({ spends: [getName(claim)] }),
  check: (claim, state) =>
    state.get(getName(claim)) === undefined ? undefined : obsolete('TAKEN', 'the name is taken')
}

export function mineBlock(parent: Uint8Array, claims: Uint8Array[]): Uint8Array {
  const block = Buffer.concat([parent, Buffer.alloc(4), packItems(claims)])
  for (let nonce = 1; !hasWork(block); nonce++) block.writeUInt32BE(nonce, NONCE_OFFSET)
  return block
}
