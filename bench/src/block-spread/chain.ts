import { generateKeyPairSync, sign, verify } from 'node:crypto'
import { invalid, sleep } from '@chainmesh/core'
import { MemoryChain } from '@chainmesh/testkit'
import type { Chain, Clock, ForwardingRules } from '@chainmesh/core'

const { privateKey, publicKey } = generateKeyPairSync('ed25519')

const BAD_SIGNATURE = invalid('BAD_SIGNATURE', 'the manifest is not signed by the producer')

export const SIGNED_RULES: ForwardingRules = {
  signManifest: (_, manifestId) => sign(null, manifestId, privateKey),
  verifyManifest: (manifestId, signature) =>
    verify(null, manifestId, publicKey, signature) ? undefined : BAD_SIGNATURE
}

/** Every block passes, as the simulator does not count the CPU time of a real check. */
export const PRECHECK_RULES: ForwardingRules = { precheckBlock: () => undefined }

/** A chain whose import takes `executionMs` without blocking the event loop, as on a worker thread. */
export function createChain(rules: ForwardingRules, executionMs: number, clock: Clock): Chain {
  const chain = new MemoryChain()
  const importBlocks = chain.import.bind(chain)
  if (executionMs > 0)
    chain.import = async (...args) => sleep(clock, executionMs).then(async () => importBlocks(...args))
  return Object.assign(chain, rules)
}
