import { ChainmeshError } from '@chainmesh/core'
import { mapResult } from '@chainmesh/core/internal'
import { parseRuleResult } from '../rule-results.js'
import type { ForwardingRules, Verdict } from '@chainmesh/core'

/** `accepted` and `stored` are excluded: the relay would take them as "does not pass", the opposite of their intent. */
const OUTCOMES: ReadonlyArray<Verdict['outcome']> = ['invalid', 'refused', 'obsolete', 'known', 'early']

/**
 * Returns exactly the forwarding rules that `rules` has, as the relay offers capabilities by their presence. Each is
 * bound to `rules`, and fails with `BAD_RULES` if its result has the wrong type.
 */
export function bindForwardingRules(rules: ForwardingRules): ForwardingRules {
  const boundRules: ForwardingRules = {}
  if (rules.precheckBlock !== undefined) {
    boundRules.precheckBlock = block =>
      mapResult(rules.precheckBlock!(block), result => parseRuleResult('precheckBlock', result, OUTCOMES))
  }
  if (rules.signManifest !== undefined) {
    boundRules.signManifest = (block, manifestId) => mapResult(rules.signManifest!(block, manifestId), parseSignature)
  }
  if (rules.verifyManifest !== undefined) {
    boundRules.verifyManifest = (manifestId, signature) =>
      mapResult(rules.verifyManifest!(manifestId, signature), result =>
        parseRuleResult('verifyManifest', result, OUTCOMES)
      )
  }
  return boundRules
}

function parseSignature(signature: Uint8Array | undefined): Uint8Array | undefined {
  if (signature === undefined || signature instanceof Uint8Array) return signature
  throw new ChainmeshError(
    'BAD_RULES',
    'signManifest must return a Uint8Array, or undefined to send the block unsigned'
  )
}
