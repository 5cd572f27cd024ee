// Blocks whose last transaction is a proof over all their other bytes, and a chain with forwarding rules for them.
import { equalBytes, invalid, sha256 } from '@chainmesh/core'
import { makeBlock } from '@chainmesh/testkit'
import { FaultyChain } from '../faulty-chain.js'

const PROOF_BYTES = 32
const OVERSPEND_TX = Buffer.from('a transaction that overspends')

/** A keyed hash, instead of a signature. No malicious script calls it. */
const signBytes = (purpose, bytes) => sha256(Buffer.concat([Buffer.from(purpose), bytes]))

export const failsExecution = block => Buffer.from(block.buffer, block.byteOffset, block.length).includes(OVERSPEND_TX)

export function createProvenBlock(parentHash, txs, { isExecutable = true } = {}) {
  const block = makeBlock(parentHash, {
    txs: [...(isExecutable ? [] : [OVERSPEND_TX]), ...txs, Buffer.alloc(PROOF_BYTES)]
  })
  block.set(signBytes('block', block.subarray(0, -PROOF_BYTES)), block.length - PROOF_BYTES)
  return block
}

const PRECHECK_RULES = {
  precheckBlock: block =>
    equalBytes(block.subarray(-PROOF_BYTES), signBytes('block', block.subarray(0, -PROOF_BYTES)))
      ? undefined
      : invalid('BAD_PROOF', "the proof does not match the block's bytes")
}

const MANIFEST_RULES = {
  signManifest: async (_, manifestId) => signBytes('manifest', manifestId),
  verifyManifest: async (manifestId, signature) =>
    equalBytes(signature, signBytes('manifest', manifestId))
      ? undefined
      : invalid('BAD_SIGNATURE', 'the signature does not match the manifest id')
}

/** The forwarding rules that a chain can give. */
export const RULE_SETS = {
  none: {},
  precheck: PRECHECK_RULES,
  signed: MANIFEST_RULES,
  signedAndPrecheck: { ...PRECHECK_RULES, ...MANIFEST_RULES }
}

/** A malicious producer's chain has `acceptsAll`, so that it signs blocks that fail execution elsewhere. */
export function createForwardingChain(clock, rules, { importMs = 0, acceptsAll = false } = {}) {
  const intercept = block =>
    !acceptsAll && failsExecution(block) ? invalid('OVERSPEND', 'a transaction exceeds its balance') : undefined
  return Object.assign(new FaultyChain(clock), rules, { importMs, intercept })
}
