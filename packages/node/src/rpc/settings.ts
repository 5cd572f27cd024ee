import { isIP } from 'node:net'
import { resolve } from 'node:path'
import { ChainmeshError, printable } from '@chainmesh/core'
import { requirePositive } from '@chainmesh/core/internal'
import { parseOrigins } from './origins.js'
import { parseToken } from './token.js'

const HOSTNAME_PATTERN = /^\s*[\w.-]+\s*$/

export interface RpcInit {
  /** @default 0, any free port */
  port?: number
  /**
   * A non-loopback address requires a `token` of at least 16 characters.
   *
   * @default '127.0.0.1'
   */
  host?: string
  /** If set, callers must send `Authorization: Bearer <token>`. */
  token?: string
  /**
   * Enables the methods that manage peers and create snapshots. Their secret is written to this file at each start, with
   * mode 0o600, and removed at a stop.
   */
  cookieFile?: string
  /** The allowed values of the `Host` header, besides `localhost`, `host` and any IP address. */
  allowedHosts?: readonly string[]
  /**
   * The sites whose pages may call the node, such as `https://wallet.example.org`, or `*` for all.
   *
   * @default []
   */
  allowedOrigins?: readonly string[] | undefined
  /** @default 64 MiB */
  maxBodyBytes?: number
  /** @default 100000 */
  maxBatchCalls?: number
  /**
   * With fewer peers, `/ready` returns 503.
   *
   * @default 1 for a node that was given `bootstrap` addresses, else 0
   */
  minReadyPeers?: number
}

export type RpcSettings = Required<Omit<RpcInit, 'token' | 'cookieFile'>> & Pick<RpcInit, 'token' | 'cookieFile'>

/**
 * Validates the options and applies their defaults. Call it before starting anything, so that an invalid option fails
 * early.
 */
export function resolveRpcSettings(init: RpcInit, hasBootstrap: boolean): RpcSettings {
  const { port = 0, host = '127.0.0.1', maxBodyBytes = 64 * 1024 * 1024, maxBatchCalls = 100_000 } = init
  const { allowedHosts = [], minReadyPeers = hasBootstrap ? 1 : 0 } = init
  requirePositive({ maxBodyBytes, maxBatchCalls })
  if (!Number.isInteger(minReadyPeers) || minReadyPeers < 0)
    throw new ChainmeshError(
      'BAD_OPTION',
      `minReadyPeers must be a non-negative integer, not ${printable(String(minReadyPeers))}`
    )
  if (!Array.isArray(allowedHosts) || !allowedHosts.every(name => HOSTNAME_PATTERN.test(name))) {
    throw new ChainmeshError(
      'BAD_OPTION',
      `allowedHosts must be an array of names like node.example.org, with no scheme or port, not "${printable(String(allowedHosts))}"`
    )
  }
  if (!Number.isInteger(port) || port < 0 || port > 65535) {
    throw new ChainmeshError(
      'BAD_OPTION',
      `the RPC port must be an integer from 0 to 65535, not ${printable(String(port))}`
    )
  }
  // Node treats an empty host as every interface.
  if (isIP(host) === 0 && !HOSTNAME_PATTERN.test(host)) {
    throw new ChainmeshError(
      'BAD_OPTION',
      `the RPC host must be an IP address or a name, with no scheme, port or brackets, not "${printable(String(host))}"`
    )
  }
  const { cookieFile } = init
  if (cookieFile !== undefined && (typeof cookieFile !== 'string' || cookieFile.trim() === ''))
    throw new ChainmeshError('BAD_OPTION', `cookieFile must be a path, not "${printable(String(cookieFile))}"`)
  const token = parseToken(init.token, host)
  return {
    port,
    host,
    token,
    // Absolute, because the working directory may change before the stop.
    cookieFile: cookieFile && resolve(cookieFile),
    maxBodyBytes,
    maxBatchCalls,
    minReadyPeers,
    allowedOrigins: parseOrigins(init.allowedOrigins ?? []),
    allowedHosts: [host, ...allowedHosts].map(name => name.trim().toLowerCase())
  }
}
