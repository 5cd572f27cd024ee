import { ACCEPTED, ChainmeshError, refused, sleep } from '@chainmesh/core'
import { isThenable, isVerdict, MAX_MANIFEST_SIGNATURE_BYTES } from '@chainmesh/core/internal'
import type { ItemValidator } from './item-validator.js'
import type { ForwardingRules, MaybePromise, Peers, Verdict } from '@chainmesh/core'

// Each rule is a cheap check, and later blocks wait for it. After this time the block takes the slower path.
const RULE_TIMEOUT_MS = 5000

const RULE_FAILED = refused('PORT_FAILURE', 'the rule threw, timed out, or returned a value of the wrong type')

/** Calls the chain's `ForwardingRules`. No method rejects: a failure is emitted, and only disables early forwarding. */
export class ForwardingRuleCaller {
  readonly #components: { nodeManager: Peers }
  readonly #rules: ForwardingRules
  readonly #validator: ItemValidator

  constructor(components: { nodeManager: Peers }, rules: ForwardingRules, validator: ItemValidator) {
    this.#components = components
    this.#rules = rules
    this.#validator = validator
  }

  /** Returns `accepted` if the block passes. */
  async precheckBlock(block: Uint8Array): Promise<Verdict> {
    return (await this.#callRule('precheckBlock', () => this.#rules.precheckBlock!(block), toVerdict)) ?? RULE_FAILED
  }

  async signManifest(block: Uint8Array, manifestId: Uint8Array): Promise<Uint8Array | undefined> {
    return this.#callRule('signManifest', () => this.#rules.signManifest?.(block, manifestId), toSignature)
  }

  /** Returns whether the signature is valid. After the verdict `invalid`, it penalises `peer`, if one is given. */
  async verifyManifest(manifestId: Uint8Array, signature: Uint8Array, peer?: string): Promise<boolean> {
    const callPort = (): unknown => this.#rules.verifyManifest!(manifestId, signature)
    const verdict = (await this.#callRule('verifyManifest', callPort, toVerdict)) ?? RULE_FAILED
    if (peer !== undefined && verdict.outcome === 'invalid')
      this.#validator.penalizeIfInvalid(peer, { ...verdict, reason: `manifest: ${verdict.reason}` })
    return verdict.outcome === 'accepted'
  }

  async #callRule<Result>(
    ruleName: string,
    callPort: () => MaybePromise<unknown>,
    convertResult: (result: unknown) => Result
  ): Promise<Result | undefined> {
    const { gate } = this.#validator
    try {
      const result = gate.call(callPort)
      if (!isThenable(result)) return convertResult(result)
      const wrappedResult = Promise.resolve(result).then(value => ({ value }))
      const outcome = await sleep(this.#components.nodeManager.clock, RULE_TIMEOUT_MS, wrappedResult)
      if (outcome === undefined) throw new ChainmeshError('TIMEOUT', `no result within ${RULE_TIMEOUT_MS} ms`)
      return convertResult(outcome.value)
    } catch (cause) {
      if (!gate.isClosed) this.#validator.reportFailure('PORT_FAILURE', `rule ${ruleName}`, cause)
      return undefined
    }
  }
}

/** Rejects a boolean, as `false` must not count as a pass. */
function toVerdict(result: unknown): Verdict {
  const verdict = result ?? ACCEPTED
  if (!isVerdict(verdict)) throw new Error(`expected a verdict or undefined, got a ${typeof verdict}`)
  return verdict
}

function toSignature(result: unknown): Uint8Array | undefined {
  if (result === undefined || result === null) return undefined
  if (!(result instanceof Uint8Array)) throw new Error(`expected a Uint8Array or undefined, got a ${typeof result}`)
  if (result.length > MAX_MANIFEST_SIGNATURE_BYTES)
    throw new Error(`the signature has ${result.length} bytes, above the limit of ${MAX_MANIFEST_SIGNATURE_BYTES}`)
  return new Uint8Array(result)
}
