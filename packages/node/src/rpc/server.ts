import { lookup } from 'node:dns/promises'
import { once, setMaxListeners } from 'node:events'
import { createServer, isIPv6 } from 'node:net'
import { asError, ChainmeshError } from '@chainmesh/core'
import { createListenError } from '../addresses.js'
import { checkAccess, requireAdmin } from './access-control.js'
import { isAllowedOrigin, PREFLIGHT_HEADERS } from './origins.js'
import { RequestBodyReader } from './request-body-reader.js'
import { HttpConnectionTracker } from './connections.js'
import { createCookie } from './cookie.js'
import { removeCookieFile, writeCookieFile } from './cookie-file.js'
import { RequestRunner } from './dispatch.js'
import { formatErrorResponse } from './error-responses.js'
import { toResponseBody } from './response-body.js'
import { ResponseBudget, ResponseLease } from './response-budget.js'
import { resolveRpcSettings } from './settings.js'
import { parseToken } from './token.js'
import type { AccessRules, HttpRejection } from './access-control.js'
import type { MethodWithContext } from './dispatch.js'
import type { RpcParams } from './positional-params.js'
import type { RpcInit, RpcSettings } from './settings.js'
import type { MaybePromise } from '@chainmesh/core'
import type { FastifyError, FastifyReply, FastifyRequest } from 'fastify'
import type { AddressInfo } from 'node:net'

// Enough for the largest body at 1 MB/s.
const REQUEST_TIMEOUT_MS = 70_000

// By default Node checks for request timeouts every 30 s, so a request could last 100 s.
const TIMEOUT_CHECK_INTERVAL_MS = 1000

// The time for calls in progress to finish when the node stops.
const STOP_TIMEOUT_MS = 3000

const JSON_TYPE = 'application/json; charset=utf-8'

const PIPELINE_FULL: HttpRejection = {
  status: 503,
  code: 'BUSY',
  reason: 'pipelined request limit exceeded; no call was run'
}

// Restricts the status page to its own origin, requires Trusted Types, and prevents other sites from embedding a
// response.
const BROWSER_HEADERS = {
  'content-security-policy':
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
  'cross-origin-resource-policy': 'same-origin',
  'x-content-type-options': 'nosniff',
  'cache-control': 'no-store'
}

/** The handler of a GET path. */
export interface GetRoute {
  type: string
  /** The route needs no token. */
  isPublic?: boolean
  get(): MaybePromise<{ status?: number; body: string }>
}

/** By path. */
export type GetRoutes = Record<string, GetRoute>

export interface RpcHandlers {
  methods: Pick<ReadonlyMap<string, MethodWithContext>, 'get'>
  routes: GetRoutes
  rpcParams?: RpcParams | undefined
}

export interface RpcServer {
  readonly url: string
  /** Applies to later requests. Throws `BAD_OPTION`, and keeps the old token, if `token` is invalid as `rpc.token`. */
  setToken(token: string): void
  /** Applies to later requests, and closes no connection. `handlers.routes` must have the same paths as before. */
  setHandlers(handlers: RpcHandlers): void
  stop(): Promise<void>
}

/**
 * Throws the error that `createNode` would for these `rpc` options, including a port in use, so that a caller can fail
 * before a slow startup step. It releases the port.
 */
export async function checkRpc(init: RpcInit): Promise<void> {
  const { port, host } = resolveRpcSettings(init, false)
  const probeServer = createServer(socket => socket.destroy())
  await once(probeServer.listen({ port, host }), 'listening').catch((error: unknown) => {
    throw createRpcListenError(host, port, error)
  })
  await once(probeServer.close(), 'close')
}

export async function startRpcServer(
  initialHandlers: RpcHandlers,
  settings: RpcSettings,
  onError: (error: Error) => void
): Promise<RpcServer> {
  const { port, host, maxBodyBytes, maxBatchCalls, cookieFile, allowedHosts, allowedOrigins } = settings
  let { methods, routes, rpcParams } = initialHandlers
  const maxResponseBytes = 2 * maxBodyBytes
  const budget = new ResponseBudget(maxResponseBytes)
  const [drainController, stopController] = [new AbortController(), new AbortController()]
  const findMethod = (name: string): MethodWithContext | undefined => methods.get(name)
  const dispatchOptions = {
    findMethod,
    getParamNames: () => rpcParams,
    maxBatchCalls,
    maxResponseBytes,
    signal: stopController.signal,
    onError
  }
  const executions = new Set<Promise<unknown>>()
  // Imported lazily, so that a node without RPC starts faster.
  const { fastify } = await import('fastify')
  const app = fastify({
    requestTimeout: REQUEST_TIMEOUT_MS,
    http: { connectionsCheckingInterval: TIMEOUT_CHECK_INTERVAL_MS }
  })
  const connections = new HttpConnectionTracker(app.server)
  const bodyReader = new RequestBodyReader(maxBodyBytes)
  const accessRules: AccessRules = { token: settings.token, allowedHosts, allowedOrigins }

  // The route reads the body itself for any content type, because `curl -d` labels JSON as a form.
  app.removeAllContentTypeParsers()
  app.addContentTypeParser('*', (_request, _body, done) => {
    done(null)
  })

  app.addHook('onRequest', (request, reply, done) => {
    const { origin } = request.headers
    if (isAllowedOrigin(origin, allowedOrigins)) {
      reply.headers({ 'access-control-allow-origin': origin, vary: 'origin' })
      // A browser sends no token in its preflight.
      if (request.method === 'OPTIONS') return void reply.code(204).headers(PREFLIGHT_HEADERS).send()
    }
    const isPublic = request.method !== 'POST' && routes[request.routeOptions.url ?? '']?.isPublic === true
    const rejection = connections.hasTooManyRequests(request.raw.socket)
      ? PIPELINE_FULL
      : checkAccess(request.headers, accessRules, isPublic)
    if (rejection === undefined) done()
    else sendRejection(reply, rejection)
  })

  app.addHook('onSend', (request, reply, _payload, done) => {
    connections.getExchange(request.raw).restartWriteTimeout()
    // A keep-alive connection would delay a stop in progress.
    if (!app.server.listening) reply.header('connection', 'close')
    done()
  })

  /** Runs `task`. A stop waits for it, even if its client has disconnected. */
  const runTracked = async <Result>(request: FastifyRequest, task: () => MaybePromise<Result>): Promise<Result> => {
    const exchange = connections.getExchange(request.raw)
    const execution = Promise.try(task)
    exchange.isExecuting = true
    executions.add(execution)
    return execution.finally(() => {
      exchange.isExecuting = false
      executions.delete(execution)
    })
  }

  app.post('/', async (request, reply) => {
    const body = await bodyReader.read(request.raw)
    if (!(body instanceof Uint8Array)) return sendRejection(reply, body)
    const { closed, restartWriteTimeout } = connections.getExchange(request.raw)
    const lease = new ResponseLease(budget)
    const runner = new RequestRunner(
      dispatchOptions,
      lease,
      () => requireAdmin(request.headers, accessRules),
      () => createWaitSignal(closed, drainController.signal)
    )
    try {
      const responses = await runTracked(request, () => runner.run(body))
      if (responses === undefined) return reply.code(204).send()
      return reply.type(JSON_TYPE).send(toResponseBody(responses, restartWriteTimeout))
    } catch (error) {
      if (!(error instanceof ChainmeshError)) throw error
      return sendRejection(reply, {
        status: error.code === 'BUSY' ? 503 : 200,
        code: error.code,
        reason: error.message
      })
    } finally {
      bodyReader.release(body)
      void closed.then(() => {
        lease.release()
      })
    }
  })

  for (const path of Object.keys(routes)) {
    app.get(path, async (request, reply) => {
      const route = routes[path]!
      const { status = 200, body } = await runTracked(request, () => route.get())
      return reply.code(status).headers(BROWSER_HEADERS).type(route.type).send(body)
    })
  }

  const documentedPaths = Object.keys(routes).filter(path => !path.startsWith('/page/'))
  app.setNotFoundHandler((_request, reply) => {
    return sendRejection(reply, {
      status: 404,
      code: 'BAD_REQUEST',
      reason: `POST JSON-RPC to the path /, or GET ${documentedPaths.slice(0, -1).join(', ')} or ${documentedPaths.at(-1)}`
    })
  })

  app.setErrorHandler<FastifyError>((error, _request, reply) => {
    const { statusCode = 500, message } = error
    if (statusCode < 500) return sendRejection(reply, { status: statusCode, code: 'BAD_REQUEST', reason: message })
    onError(error)
    return sendRejection(reply, {
      status: 500,
      code: 'INTERNAL_ERROR',
      reason: "the request threw an exception; see the node's log"
    })
  })

  const stopServer = async (): Promise<void> => {
    drainController.abort()
    const stopTimer = setTimeout(() => {
      stopController.abort()
    }, STOP_TIMEOUT_MS)
    const timedOut = once(stopController.signal, 'abort').then(() => {
      app.server.closeAllConnections()
    })
    try {
      // Before the port is released, so that the cookie is not offered to its next owner.
      if (cookieFile !== undefined && accessRules.cookie !== undefined)
        await removeCookieFile(cookieFile, accessRules.cookie).catch(onError)
      await app.close()
      await Promise.race([Promise.allSettled(executions), timedOut])
    } finally {
      clearTimeout(stopTimer)
      stopController.abort()
    }
  }

  try {
    // For `localhost`, Fastify would start a second server, to which the connection limits would not apply.
    await app.listen({ port, host: host === 'localhost' ? (await lookup(host)).address : host })
  } catch (error) {
    await stopServer()
    throw createRpcListenError(host, port, error)
  }
  const boundAddress = app.server.address() as AddressInfo
  const url = `http://${isIPv6(boundAddress.address) ? `[${boundAddress.address}]` : boundAddress.address}:${boundAddress.port}`
  // Written last, so that a failed start leaves the cookie of a running node intact.
  if (cookieFile !== undefined) {
    accessRules.cookie = createCookie(url)
    await writeCookieFile(cookieFile, accessRules.cookie, onError).catch(async (error: unknown) => {
      await stopServer()
      throw error
    })
  }
  let stopPromise: Promise<void> | undefined
  return {
    url,
    // A missing argument must not remove the token.
    setToken: token => {
      accessRules.token = parseToken(token ?? '', host)
    },
    setHandlers: handlers => {
      ;({ methods, routes, rpcParams } = handlers)
    },
    stop: async () => (stopPromise ??= stopServer())
  }
}

function createWaitSignal(exchangeClosed: Promise<void>, drainSignal: AbortSignal): AbortSignal {
  const closeController = new AbortController()
  void exchangeClosed.then(() => closeController.abort())
  const signal = AbortSignal.any([closeController.signal, drainSignal])
  // Every call of a batch may wait.
  setMaxListeners(0, signal)
  return signal
}

function createRpcListenError(host: string, port: number, error: unknown): ChainmeshError {
  return createListenError(`${host}:${port} for RPC`, asError(error).message, error)
}

function sendRejection(reply: FastifyReply, { status, code, reason }: HttpRejection): FastifyReply {
  if (status === 401) reply.header('www-authenticate', 'Bearer')
  return reply
    .code(status)
    .headers(BROWSER_HEADERS)
    .type(JSON_TYPE)
    .send(formatErrorResponse(null, code, reason))
}
