import { asError, ChainmeshError, keyOf, refused } from '@chainmesh/core'
import { isVerdict, PortGate } from '@chainmesh/core/internal'
import { LRUCache } from 'lru-cache'
import type { Source } from './source.js'
import type { Invalid, MaybePromise, Peers, Verdict } from '@chainmesh/core'

// Avoids validating the same bytes for each peer that sends them. A cache miss costs only that validation.
const INVALID_CACHE_SIZE = 10_000

/** The delay before a port is called again after it has thrown. */
export const PORT_BACKOFF_MS = 1000

export interface ValidationInput {
  item: Uint8Array
  source: Source
  /** `keyOf` the item's id. Block sync omits it, to avoid hashing every block a second time. */
  key?: string
}

/** Adapts a `Mempool`, a `Chain` or a relay's `validate` function. */
export interface ValidationPort<Input> {
  /** Returns verdicts in input order, for at least the first input. */
  validate(inputs: Input[]): MaybePromise<Verdict[]>
  /** If true, `validate` returning fewer verdicts than inputs is a `PORT_FAILURE`. */
  requiresAllVerdicts?: boolean
  /** Called with well-formed verdicts only, before they take effect. It may replace them. */
  processVerdicts?(inputs: Input[], verdicts: Verdict[]): Verdict[]
}

export interface ItemValidatorInit {
  /** The name of an item in messages, such as `transaction`. */
  itemName: string
  /** A hash of every byte of an item. */
  id: (item: Uint8Array) => Uint8Array
  maxItemBytes: number
  /** Replaces the report to the node manager. `item` is absent for a stored ancestor of the validated block. */
  onInvalid?: (peer: string, reason: string, item: Uint8Array | undefined) => void
  /** Returns whether the sender of an invalid item is not liable for it. */
  tryExemptSender?: (input: ValidationInput) => boolean
}

/**
 * The checks that every item passes, whether it is relayed, published, synced or retried from the orphan pool: first
 * `precheck`, then `validate`. No other class calls a port for a verdict or penalises a peer.
 */
export class ItemValidator {
  readonly #components: { nodeManager: Peers }
  readonly #init: ItemValidatorInit
  readonly #onFailure: (error: Error) => void
  readonly #invalidVerdicts = new LRUCache<string, Invalid>({ max: INVALID_CACHE_SIZE })
  #gate = new PortGate()

  constructor(components: { nodeManager: Peers }, init: ItemValidatorInit, onFailure: (error: Error) => void) {
    this.#components = components
    this.#init = init
    this.#onFailure = onFailure
  }

  /** Guards every call to the port. */
  get gate(): PortGate {
    return this.#gate
  }

  start(): void {
    if (this.#gate.isClosed) this.#gate = new PortGate()
  }

  async stop(): Promise<void> {
    await this.#gate.close(this.#components.nodeManager.clock)
  }

  /**
   * Returns a rejection that needs no port call: the item is oversized, or cached as invalid. In the second case its
   * sender is penalised. `maxBytes` can only lower `maxItemBytes`.
   */
  precheck(input: ValidationInput, maxBytes: number = Infinity): Verdict | undefined {
    const { item, key } = input
    const { itemName, maxItemBytes } = this.#init
    const limitBytes = Math.min(maxBytes, maxItemBytes)
    if (item.byteLength > limitBytes) {
      return refused('TOO_LARGE', `a ${itemName} of ${item.byteLength} bytes exceeds the limit of ${limitBytes} bytes`)
    }
    const verdict = key === undefined ? undefined : this.#invalidVerdicts.get(key)
    this.penalizeSender(input, verdict)
    return verdict
  }

  /**
   * Calls the port, checks its verdicts, passes them to `applyVerdicts`, and penalises the senders of invalid items.
   * Rejects with `STOPPED` after `stop`, and with `PORT_FAILURE`, which penalises no peer, if the port throws or
   * returns malformed verdicts.
   */
  async validate<Input extends ValidationInput>(
    inputs: Input[],
    port: ValidationPort<Input>,
    applyVerdicts?: (verdicts: Verdict[]) => void
  ): Promise<Verdict[]> {
    let verdicts: Verdict[]
    try {
      verdicts = await this.#gate.call(() => port.validate(inputs))
      requireVerdicts(verdicts, port.requiresAllVerdicts === true ? inputs.length : 1, inputs.length)
      // `processVerdicts` may call the port, which is not allowed after `stop`.
      if (!this.#gate.isClosed) verdicts = port.processVerdicts?.(inputs, verdicts) ?? verdicts
    } catch (cause) {
      this.#gate.requireOpen()
      throw this.reportFailure('PORT_FAILURE', 'validation', cause)
    }
    verdicts.forEach((verdict, index) => {
      if (verdict.outcome !== 'invalid') return
      const { key, item } = inputs[index]!
      this.#invalidVerdicts.set(key ?? keyOf(this.#init.id(item)), verdict)
    })
    applyVerdicts?.(verdicts)
    // Penalties are applied last, as a ban invokes other services' listeners.
    verdicts.forEach((verdict, index) => this.penalizeSender(inputs[index]!, verdict))
    return verdicts
  }

  /** Penalises the sender of `input` if `verdict` is `invalid`, unless it is exempt. */
  penalizeSender(input: ValidationInput, verdict: Verdict | undefined): void {
    if (verdict?.outcome === 'invalid' && this.#init.tryExemptSender?.(input) !== true)
      this.penalizeIfInvalid(input.source.peer, verdict, input.item)
  }

  penalizeIfInvalid(peer: string | undefined, verdict: Verdict | undefined, item?: Uint8Array): void {
    if (peer === undefined || verdict?.outcome !== 'invalid' || this.#gate.isClosed) return
    const reason = `invalid ${this.#init.itemName}: ${verdict.reason}`
    if (this.#init.onInvalid !== undefined) this.#init.onInvalid(peer, reason, item)
    else this.#components.nodeManager.report(peer, { type: 'invalid', reason })
  }

  /** Wraps `cause` in an error, passes that to `onFailure`, and returns it. */
  reportFailure(code: 'PORT_FAILURE' | 'LISTENER_FAILURE', operation: string, cause: unknown): Error {
    const message = `${this.#init.itemName} ${operation} failed: ${asError(cause).message}`
    const error = new ChainmeshError(code, message, { cause })
    this.#onFailure(error)
    return error
  }
}

function requireVerdicts(verdicts: unknown, minCount: number, itemCount: number): void {
  if (!Array.isArray(verdicts)) throw new Error(`expected an array of verdicts, got ${typeof verdicts}`)
  if (verdicts.length < minCount || verdicts.length > itemCount) {
    throw new Error(`expected ${itemCount} verdicts, got ${verdicts.length}`)
  }
  const malformedIndex = verdicts.findIndex(verdict => !isVerdict(verdict))
  if (malformedIndex >= 0) throw new Error(`verdicts[${malformedIndex}] is not a valid Verdict`)
}
