/** A JSON-RPC client for Node and browsers. It loads little, so that a command starts quickly. */
import { ChainmeshError } from '@chainmesh/core/internal/errors'
import { printable } from '@chainmesh/core/internal/text'
import { postText } from '#http'
import { parseCookieAddress } from './cookie.js'
import { followChain } from './follow-chain.js'
import type { ChainChange, FollowChainOptions } from './follow-chain.js'
import type {
  ChainChangesParams,
  ChainChangesResult,
  MempoolListParams,
  MempoolListResult,
  RpcFailure,
  RpcResponse,
  SnapshotResult,
  TxGetParams,
  TxGetResult
} from './messages.js'

export { parseCookieAddress, type CookieAddress } from './cookie.js'
export type { ChainChange, FollowChainOptions } from './follow-chain.js'
export type {
  BlockResult,
  BootstrapNodeStatus,
  ChainChangesParams,
  ChainChangesResult,
  ChainCursor,
  ChangedBlock,
  MempoolListParams,
  MempoolListResult,
  NodeStatus,
  PeerAddResult,
  PeerBanResult,
  PeerDropResult,
  PeerUnbanResult,
  SnapshotResult,
  StateFields,
  TxGetParams,
  TxGetResult,
  TxSendResult,
  TxStatusResult
} from './messages.js'
export type { PeersDescription } from '@chainmesh/node-manager'

// A batch of this many typical transactions is a few megabytes, and its request fits a small `maxBodyBytes`.
const TX_BATCH_SIZE = 1000

// Many times the duration of any method but `snapshot_create`.
const TIMEOUT_MS = 60_000
// A node reads its whole state before it responds. This allows for 100 GB at 30 MB/s.
const SNAPSHOT_CREATE_TIMEOUT_MS = 3_600_000

export interface RpcClientInit {
  /** The bearer token, if the node requires one. */
  token?: string
  /**
   * The idle timeout of a request.
   *
   * @default 60000, or an hour for `snapshot_create`
   */
  timeoutMs?: number
}

export interface RpcCall {
  method: string
  /** By name, or by position. */
  params?: Record<string, unknown> | readonly unknown[]
}

export type RpcOutcome<Result> = { result: Result; error?: undefined } | { result?: undefined; error: ChainmeshError }

/**
 * Errors are `ChainmeshError`s, with the node's own code, such as `BAD_SIGNATURE`, or else `BAD_RPC_URL`,
 * `RPC_UNREACHABLE` or `BAD_RPC_RESPONSE`. Their messages are safe to print.
 */
export class RpcClient {
  readonly #url: URL
  readonly #init: RpcClientInit
  #isDirect: boolean = false

  /** Returns a client with admin rights, for the node that wrote `cookie`, the contents of its `rpc.cookieFile`. */
  static fromCookie(cookie: string, { timeoutMs }: Pick<RpcClientInit, 'timeoutMs'> = {}): RpcClient {
    const client = new RpcClient(parseCookieAddress(cookie).url, { token: cookie, timeoutMs })
    client.#isDirect = true
    return client
  }

  /** `url` may omit `http://`, or be only a port on 127.0.0.1. */
  constructor(url: string, init: RpcClientInit = {}) {
    const absoluteUrl = /^\s*(\w+:)?\//.test(url) ? url : `http://${url.trim().replace(/^:?(\d+)$/, '127.0.0.1:$1')}`
    if (!URL.canParse(absoluteUrl) || !/^https?:$/.test(new URL(absoluteUrl).protocol)) {
      throw new ChainmeshError('BAD_RPC_URL', `"${printable(url)}" is not an address like http://127.0.0.1:8645`)
    }
    this.#url = new URL(absoluteUrl)
    this.#init = init
  }

  /** The node's host, with an IPv6 address in brackets. */
  get hostname(): string {
    return this.#url.hostname
  }

  /** Such as `http://127.0.0.1:8645`. */
  get origin(): string {
    return this.#url.origin
  }

  call(
    method: 'mempool_list',
    params?: MempoolListParams,
    options?: { signal?: AbortSignal }
  ): Promise<MempoolListResult>
  call(
    method: 'chain_changes',
    params?: ChainChangesParams,
    options?: { signal?: AbortSignal }
  ): Promise<ChainChangesResult>
  call(method: 'tx_get', params: TxGetParams, options?: { signal?: AbortSignal }): Promise<TxGetResult>
  call(method: 'snapshot_create', params?: undefined, options?: { signal?: AbortSignal }): Promise<SnapshotResult>
  call(method: 'snapshot_list', params?: undefined, options?: { signal?: AbortSignal }): Promise<SnapshotResult[]>
  call<Result = unknown>(
    method: string,
    params?: RpcCall['params'],
    options?: { signal?: AbortSignal }
  ): Promise<Result>
  async call<Result = unknown>(
    method: string,
    params?: RpcCall['params'],
    options?: { signal?: AbortSignal }
  ): Promise<Result> {
    const [outcome] = await this.batch<Result>([{ method, params }], options)
    if (outcome!.error !== undefined) throw outcome!.error
    return outcome!.result
  }

  /** Sends one request, and returns one outcome per call, in order. Rejects only if the whole request fails. */
  async batch<Result = unknown>(
    calls: readonly RpcCall[],
    options?: { signal?: AbortSignal }
  ): Promise<Array<RpcOutcome<Result>>> {
    if (calls.length === 0) return []
    const body = JSON.stringify(calls.map(({ method, params }, id) => ({ jsonrpc: '2.0', id, method, params })))
    const isSlow = calls.some(({ method }) => method === 'snapshot_create')
    const timeoutMs = this.#init.timeoutMs ?? (isSlow ? SNAPSHOT_CREATE_TIMEOUT_MS : TIMEOUT_MS)
    const responses = await this.#postRequest(body, timeoutMs, options?.signal)
    const responsesById = new Map(responses.map(response => [response?.id, response]))
    return calls.map((_, id) => {
      const response = responsesById.get(id)
      if (response === undefined)
        throw new ChainmeshError('BAD_RPC_RESPONSE', `${this.#url.origin} sent no response for call id ${id}`)
      return 'error' in response ? { error: toError(response.error) } : { result: response.result as Result }
    })
  }

  /** Reads every page of `mempool_list`. */
  async listMempool({ name, signal }: { name?: string | undefined; signal?: AbortSignal } = {}): Promise<
    Omit<MempoolListResult, 'cursor'>
  > {
    const pages: string[][] = []
    for (let cursor: string | undefined; ;) {
      const { cursor: nextCursor, ...page } = await this.call('mempool_list', { name, cursor }, { signal })
      pages.push(page.ids)
      if (nextCursor === undefined) return { ...page, ids: pages.flat() }
      cursor = nextCursor
    }
  }

  /** Calls `tx_get` in batches that fit the node's limits. The result is `undefined` for an id that it does not have. */
  async getTxs(
    ids: Iterable<string>,
    { name, signal }: { name?: string | undefined; signal?: AbortSignal } = {}
  ): Promise<Array<TxGetResult | undefined>> {
    const calls = Array.from(ids, id => ({ method: 'tx_get', params: { id, name } }))
    const results: Array<TxGetResult | undefined> = []
    while (results.length < calls.length) {
      const outcomes = await this.batch<TxGetResult>(calls.slice(results.length, results.length + TX_BATCH_SIZE), {
        signal
      })
      for (const [index, { result, error }] of outcomes.entries()) {
        // The next batch starts with this call.
        if (error?.code === 'RESPONSE_TOO_LARGE' && index > 0) break
        if (error !== undefined && error.code !== 'NOT_FOUND' && error.code !== 'PRUNED') throw error
        results.push(result)
      }
    }
    return results
  }

  /**
   * Yields each block to undo or apply, from `options.after` to the head and then as the head moves. It continues across
   * restarts of the node.
   */
  async *followChain(options: FollowChainOptions = {}): AsyncGenerator<ChainChange, never> {
    const waitMs = Math.floor((this.#init.timeoutMs ?? TIMEOUT_MS) / 2)
    return yield* followChain(async cursor => this.call('chain_changes', { ...cursor, waitMs }, options), options)
  }

  async #postRequest(body: string, timeoutMs: number, signal: AbortSignal | undefined): Promise<RpcResponse[]> {
    const { token } = this.#init
    const credentials: Record<string, string> =
      token === undefined ? {} : { authorization: `Bearer ${String(token).trim()}` }
    const headers = { 'content-type': 'application/json', ...credentials }
    const request = { url: this.#url, headers, body, timeoutMs, signal, isDirect: this.#isDirect }
    const response = await postText(request).catch((cause: unknown) => {
      signal?.throwIfAborted()
      const { code, message } = cause as NodeJS.ErrnoException
      const reason = code === 'ECONNREFUSED' ? 'nothing is listening there' : printable(message)
      throw new ChainmeshError('RPC_UNREACHABLE', `cannot reach a node at ${this.#url.origin}: ${reason}`, { cause })
    })

    const parsedResponse = parseJson(response.text)
    if (Array.isArray(parsedResponse)) return parsedResponse
    if (parsedResponse?.error?.message !== undefined) throw toError(parsedResponse.error)
    throw new ChainmeshError(
      'BAD_RPC_RESPONSE',
      `${this.#url.origin} sent a response that is not JSON-RPC (HTTP ${response.status})`
    )
  }
}

function parseJson(responseText: string): RpcResponse[] | { error?: RpcFailure } | undefined {
  try {
    return JSON.parse(responseText)
  } catch {
    return undefined
  }
}

function toError(failure: RpcFailure | null): ChainmeshError {
  return new ChainmeshError(String(failure?.data?.code ?? 'RPC_ERROR'), printable(String(failure?.message), 1000), {
    cause: failure
  })
}
