/** The options of a node's or a bootstrap node's HTTP server. */
import { asError } from '@chainmesh/core'
import { isLoopback } from '@chainmesh/node'
import { splitList } from './peer-lists.js'
import { readRpcToken } from './rpc.js'
import { captureSighup } from './sighup.js'
import type { DataDirectory } from './data-directory.js'
import type { TokenOptions } from './rpc.js'
import type { RpcMethods } from '@chainmesh/core'
import type { RpcInit } from '@chainmesh/node'
import type { Logger } from 'pino'

export interface RpcServerOptions extends TokenOptions {
  rpcPort?: number
  rpcHost: string
  rpcAllowedHost?: string[]
  rpcAllowedOrigin?: string[]
}

export async function getRpcInit(options: RpcServerOptions, directory: DataDirectory): Promise<RpcInit> {
  return {
    port: options.rpcPort,
    host: options.rpcHost.trim(),
    allowedHosts: splitList(options.rpcAllowedHost),
    allowedOrigins: splitList(options.rpcAllowedOrigin),
    token: await readServerToken(options),
    cookieFile: directory.cookieFile
  }
}

/** Lets a local client that has only the URL find the cookie. A server beyond loopback does not disclose the path. */
export function createDirectoryMethod({ rpcHost }: RpcServerOptions, { path }: DataDirectory): RpcMethods {
  return isLoopback(rpcHost.trim()) ? { node_directory: () => ({ path }) } : {}
}

/** Never resolves. If the new token is rejected, the old one remains valid. */
export async function reloadTokenOnSighup(
  server: { rpcUrl: string | undefined; setRpcToken(token: string): void },
  options: RpcServerOptions,
  log: Logger
): Promise<void> {
  const hasTokenFile = server.rpcUrl !== undefined && options.rpcTokenFile !== undefined
  for await (const _ of captureSighup()) {
    try {
      if (hasTokenFile) server.setRpcToken((await readServerToken(options))!)
      log.info(hasTokenFile ? 'reloaded the RPC token' : 'SIGHUP: there is no token file to reload')
    } catch (error) {
      log.error({ reason: asError(error).message }, 'cannot reload the RPC token, and keeps the old one')
    }
  }
}

async function readServerToken(options: RpcServerOptions): Promise<string | undefined> {
  return readRpcToken(options, { requirePrivateFile: !isLoopback(options.rpcHost.trim()) })
}
