/** JSON-RPC 2.0: runs the calls of one request, and serialises their responses. */
import { setImmediate as yieldToEventLoop } from 'node:timers/promises'
import { asError, ChainmeshError, printable } from '@chainmesh/core'
import { isThenable } from '@chainmesh/core/internal'
import { formatErrorResponse, getErrorDetails } from './error-responses.js'
import { isValidId, parseRequest } from './parse-request.js'
import { nameParams } from './positional-params.js'
import type { RpcParams } from './positional-params.js'
import type { OverflowCode, ResponseLease } from './response-budget.js'

// A result up to this length is sent even if the response is at its limit, so that a caller gets every transaction's
// verdict.
const SHORT_RESULT_LENGTH = 1024

// A batch yields to the event loop after this time or this many calls. The count bounds the work of asynchronous
// methods.
const SLICE_MS = 10
const SLICE_CALL_COUNT = 64

// All calls of this method start in the first tick, so that they are validated, stored and relayed as one batch.
const UNSLICED_METHOD = 'tx_send'

/** The request that a call is part of. */
export interface RequestContext {
  /** Aborts when the server has stopped. */
  readonly signal: AbortSignal
  /** Aborts when the client disconnects or the server starts to stop, so that a call that only waits can return. */
  readonly waitSignal: AbortSignal
  /** Throws if the response has no capacity for a large result, or the server has stopped. */
  requireCapacity(): void
  /** Throws unless the request has the node's cookie. */
  requireAdmin(): void
}

export type MethodWithContext = (params: Record<string, unknown>, context: RequestContext) => unknown

export interface DispatchOptions {
  findMethod: (name: string) => MethodWithContext | undefined
  getParamNames: () => RpcParams | undefined
  maxBatchCalls: number
  maxResponseBytes: number
  /** Aborts when the server has stopped. No call starts after that. */
  signal: AbortSignal
  onError: (error: Error) => void
}

/** Undefined for a notification. */
type CallResponse = string | undefined

/** The text of a single response, or those of a batch. */
export type ResponseTexts = CallResponse | string[]

export class RequestRunner implements RequestContext {
  readonly requireAdmin: () => void
  readonly #options: DispatchOptions
  readonly #lease: ResponseLease
  readonly #createWaitSignal: () => AbortSignal
  #waitSignal: AbortSignal | undefined

  constructor(
    options: DispatchOptions,
    lease: ResponseLease,
    requireAdmin: () => void,
    createWaitSignal: () => AbortSignal
  ) {
    this.#createWaitSignal = createWaitSignal
    this.requireAdmin = requireAdmin
    this.#options = options
    this.#lease = lease
  }

  get signal(): AbortSignal {
    return this.#options.signal
  }

  get waitSignal(): AbortSignal {
    return (this.#waitSignal ??= this.#createWaitSignal())
  }

  /** Throws a `ChainmeshError` if the whole request is rejected, in which case no call has run. */
  run(body: Uint8Array): ResponseTexts | Promise<ResponseTexts> {
    const { maxBatchCalls } = this.#options
    const request = parseRequest(body, maxBatchCalls)
    const callCount = Array.isArray(request) ? request.length : 1
    if (callCount === 0) throw new ChainmeshError('BAD_REQUEST', 'a batch must have at least 1 call, not 0')
    if (callCount > maxBatchCalls) {
      throw new ChainmeshError(
        'BATCH_TOO_LARGE',
        `batch has ${callCount} calls, above maxBatchCalls (${maxBatchCalls}); no call was run`
      )
    }
    if (!this.#lease.reserve(callCount)) {
      throw new ChainmeshError('BUSY', `unread responses leave no capacity for ${callCount} calls; no call was run`)
    }
    return Array.isArray(request) ? this.#runBatch(request) : this.#runCall(request)
  }

  requireCapacity(): void {
    const overflow = this.#findOverflow()
    if (overflow !== undefined) throw new ChainmeshError(overflow, this.#describeOverflow(overflow))
  }

  async #runBatch(calls: unknown[]): Promise<ResponseTexts> {
    const slicedIndexes: number[] = []
    const responses = calls.map((call, index) => {
      if (isObject(call) && call.method === UNSLICED_METHOD) return this.#runCall(call)
      slicedIndexes.push(index)
      return undefined
    })
    let sliceEnd = performance.now() + SLICE_MS
    for (const [startedCount, index] of slicedIndexes.entries()) {
      if (startedCount > 0 && (startedCount % SLICE_CALL_COUNT === 0 || performance.now() > sliceEnd)) {
        await yieldToEventLoop()
        sliceEnd = performance.now() + SLICE_MS
      }
      responses[index] = this.#runCall(calls[index])
    }
    // Lets the parsed calls be garbage-collected while they run.
    calls.length = 0
    return Promise.all(responses).then(dropNotifications)
  }

  #runCall(call: unknown): CallResponse | Promise<CallResponse> {
    if (!isObject(call)) return this.#formatError(null, 'BAD_REQUEST', 'a call must be an object')
    const { jsonrpc, id, method, params } = call
    if (id !== undefined && !isValidId(id)) {
      return this.#formatError(null, 'BAD_REQUEST', '"id" must be a string, a number or null')
    }
    if (jsonrpc !== '2.0') return this.#formatError(id ?? null, 'BAD_REQUEST', '"jsonrpc" must be "2.0"')
    if (typeof method !== 'string') return this.#formatError(id ?? null, 'BAD_REQUEST', '"method" must be a string')
    if (params !== undefined && typeof params !== 'object') {
      return this.#formatError(id ?? null, 'BAD_REQUEST', '"params" must be an object or an array')
    }
    // `tx_send` results are short, and are covered by the reservation.
    const overflow = method === UNSLICED_METHOD ? undefined : this.#findOverflow()
    if (overflow !== undefined) return this.#formatError(id, overflow, this.#describeOverflow(overflow))
    const runMethod = this.#options.findMethod(method)
    if (runMethod === undefined) {
      return this.#formatError(id, 'UNKNOWN_METHOD', `unknown method "${printable(method, 80)}"`)
    }

    try {
      const namedParams = Array.isArray(params) ? nameParams(method, params, this.#options.getParamNames()) : params
      // Many clients send null for a method without parameters.
      const result = runMethod((namedParams ?? {}) as Record<string, unknown>, this)
      if (!isThenable(result)) return this.#formatResult(id, result)
      return Promise.resolve(result).then(
        value => this.#formatResult(id, value),
        error => this.#formatException(id, error)
      )
    } catch (error) {
      return this.#formatException(id, error)
    }
  }

  #formatResult(id: unknown, result: unknown): CallResponse {
    try {
      const text = JSON.stringify(result) ?? 'null'
      const overflow = text.length > SHORT_RESULT_LENGTH ? this.#lease.findOverflow(text.length) : undefined
      if (overflow !== undefined) return this.#formatError(id, overflow, this.#describeOverflow(overflow))
      // A notification's result counts too. Otherwise omitting the ids would bypass the limit on a batch's work.
      this.#lease.addResult(text.length)
      if (id === undefined) return undefined
      return this.#lease.retain(`{"jsonrpc":"2.0","id":${JSON.stringify(id)},"result":${text}}`)
    } catch (error) {
      return this.#formatException(id, error)
    }
  }

  #formatException(id: unknown, error: unknown): CallResponse {
    if (error instanceof ChainmeshError) {
      return this.#formatError(id, error.code, error.message, getErrorDetails(error))
    }
    // An exception's message may contain paths or secrets, so only `onError` receives it.
    this.#options.onError(asError(error))
    return this.#formatError(id, 'INTERNAL_ERROR', "the method threw an exception; see the node's log")
  }

  #formatError(id: unknown, code: string, message: string, details?: Record<string, unknown>): CallResponse {
    return id === undefined ? undefined : this.#lease.retain(formatErrorResponse(id, code, message, details))
  }

  #findOverflow(): OverflowCode | undefined {
    return this.#options.signal.aborted ? 'BUSY' : this.#lease.findOverflow()
  }

  #describeOverflow(overflow: OverflowCode): string {
    return overflow === 'BUSY'
      ? "unread responses exceed the server's buffer limit; retry later"
      : `response exceeds ${this.#options.maxResponseBytes} bytes; repeat this call in another batch`
  }
}

function dropNotifications(responses: CallResponse[]): ResponseTexts {
  const texts = responses.filter(response => response !== undefined)
  return texts.length === 0 ? undefined : texts
}

function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value)
}
