/** Finds a running node by the cookie in its data directory. The cookie is sent only to the address that it contains. */
import { lookup } from 'node:dns/promises'
import { existsSync } from 'node:fs'
import { networkInterfaces } from 'node:os'
import { resolve } from 'node:path'
import { asError, ChainmeshError, hasCode } from '@chainmesh/core/internal/errors'
import { parseCookieAddress, RpcClient } from '@chainmesh/node/rpc-client'
import { COOKIE_FILE } from './defaults.js'
import { createRpcClient, readRpcToken, requireClientNetwork } from './rpc.js'
import { readTextFile } from './text-file.js'
import type { RpcOptions } from './rpc.js'
import type { CookieAddress } from '@chainmesh/node/rpc-client'

export interface CookieOptions extends RpcOptions {
  dataDir: string
}

interface Cookie extends CookieAddress {
  file: string
  text: string
}

/** Calls a method that requires the cookie. */
export async function callAsAdmin<Result>(
  options: CookieOptions,
  method: string,
  params: Record<string, unknown>
): Promise<Result> {
  const cookie = await readCookie(options.dataDir)
  if (!(await matchesConfiguredAddress(cookie, options))) {
    throw new ChainmeshError(
      'FOREIGN_NODE',
      `the cookie ${cookie.file} belongs to the node at ${cookie.url}, so it was not sent to ${options.rpc}: ` +
        "run this command on that node's machine, with its --data-dir"
    )
  }
  return callWithCookie(cookie, options, method, params)
}

/** Like `callAsAdmin`, but if the cookie is not in `dataDir`, it is read from the directory that the node reports. */
export async function callAsLocalAdmin<Result>(options: CookieOptions, method: string): Promise<Result> {
  try {
    return await callAsAdmin(options, method, {})
  } catch (error) {
    const isOtherNode = hasCode(error, 'FOREIGN_NODE') || (hasCode(error, 'STALE_COOKIE') && options.isRpcExplicit)
    if (!isOtherNode && !hasCode(error, 'NO_COOKIE')) throw error
    const dataDir = await findNodeDirectory(options)
    if (dataDir === undefined) {
      throw new ChainmeshError(
        'NO_COOKIE',
        `${method} needs the cookie of the node at ${options.rpc}: run this command on its machine, with its --data-dir`
      )
    }
    // The cookie must name the node that was asked, so no node can direct this call to another.
    return callAsAdmin({ ...options, dataDir, hasRpcHost: true, hasRpcPort: true }, method, {})
  }
}

async function findNodeDirectory(options: CookieOptions): Promise<string | undefined> {
  const client = await createRpcClient(options)
  const addresses = await lookup(stripBrackets(client.hostname), { all: true }).catch(() => [])
  // The path that a remote node reports is not a path on this machine.
  if (addresses.length === 0 || !addresses.every(({ address }) => address.startsWith('127.') || address === '::1'))
    return undefined
  try {
    const { path } = await client.call<{ path?: unknown }>('node_directory')
    return typeof path === 'string' && existsSync(resolve(path, COOKIE_FILE)) ? path : undefined
  } catch (error) {
    if (hasCode(error, 'UNKNOWN_METHOD')) return undefined
    throw error
  }
}

/** Calls the node at the configured port or, if there is none, the one that is running in the data directory. */
export async function callLocalNode<Result>(options: CookieOptions, method: string): Promise<Result> {
  const cookie = options.hasRpcPort ? undefined : await readCookie(options.dataDir).catch(() => undefined)
  if (cookie === undefined || !(await matchesConfiguredAddress(cookie, options)))
    return (await createRpcClient(options)).call(method)
  if ((await readRpcToken(options)) === undefined) return callWithCookie(cookie, options, method)
  return (await createRpcClient({ ...options, rpc: cookie.url })).call(method)
}

async function readCookie(dataDirectory: string): Promise<Cookie> {
  const file = resolve(dataDirectory, COOKIE_FILE)
  try {
    const { text } = await readTextFile(file, 'the cookie file')
    return { file, text, ...parseCookieAddress(text) }
  } catch (cause) {
    const { message, cause: systemError } = asError(cause)
    if (hasCode(cause, 'BAD_COOKIE'))
      throw new ChainmeshError('BAD_COOKIE', `${file} is damaged: ${message}. Restart the node to replace it`)
    const code = (systemError as NodeJS.ErrnoException | undefined)?.code
    if (code === 'EACCES') throw new ChainmeshError('BAD_FILE', `${message}. Run this command as the node's user`)
    if (code !== 'ENOENT') throw cause
    throw new ChainmeshError(
      'NO_COOKIE',
      `no node is running in ${resolve(dataDirectory)}, which has no cookie file (${COOKIE_FILE}): ` +
        "give the node's --data-dir or --config. A bootstrap node writes a cookie only with --rpc-port"
    )
  }
}

async function callWithCookie<Result>(
  { file, text, url }: Cookie,
  options: CookieOptions,
  method: string,
  params?: Record<string, unknown>
): Promise<Result> {
  const client = RpcClient.fromCookie(text)
  try {
    await requireClientNetwork(client, { ...options, rpc: url })
    return await client.call<Result>(method, params)
  } catch (cause) {
    const errorCode = (asError(cause).cause as NodeJS.ErrnoException | undefined)?.code
    const isRejected = ['BAD_TOKEN', 'ADMIN_REQUIRED', 'ADMIN_DISABLED'].some(code => hasCode(cause, code))
    if (!isRejected && errorCode !== 'ECONNREFUSED') throw cause
    const symptom = isRejected ? `the node at ${url} rejected it` : `no node is running at ${url}`
    throw new ChainmeshError(
      'STALE_COOKIE',
      `the cookie ${file} is stale: ${symptom}. The node that wrote it did not stop cleanly`,
      { cause }
    )
  }
}

/** Prevents acting on the local node when the options name another. Only the configured parts are compared. */
async function matchesConfiguredAddress(cookie: Cookie, { rpc, hasRpcHost, hasRpcPort }: RpcOptions): Promise<boolean> {
  const [cookieUrl, configuredUrl] = [new URL(cookie.url), new URL(new RpcClient(rpc).origin)]
  if (hasRpcPort && configuredUrl.port !== cookieUrl.port) return false
  if (!hasRpcHost) return true
  const interfaces = cookie.isWildcard ? Object.values(networkInterfaces()).flatMap(list => list ?? []) : []
  const nodeAddresses = new Set([stripBrackets(cookieUrl.hostname), ...interfaces.map(({ address }) => address)])
  const configuredAddresses = await lookup(stripBrackets(configuredUrl.hostname), { all: true }).catch(() => [])
  // A node prints its wildcard address as its URL.
  return configuredAddresses.some(
    ({ address }) => nodeAddresses.has(address) || (cookie.isWildcard && ['0.0.0.0', '::'].includes(address))
  )
}

function stripBrackets(hostname: string): string {
  return hostname.replace(/^\[|\]$/g, '')
}
