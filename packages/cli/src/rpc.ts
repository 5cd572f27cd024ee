/** The token is never a command-line argument, which the process list and the shell history would expose. */
import { ChainmeshError } from '@chainmesh/core/internal/errors'
import { RpcClient } from '@chainmesh/node/rpc-client'
import { TOKEN_VARIABLE } from './defaults.js'
import { getFirstLine, readTextFile } from './text-file.js'
import { readVariable } from './environment-variables.js'
import type { NodeStatus } from '@chainmesh/node/rpc-client'

/** Read and write permission for all users. A group's is allowed, as orchestrators mount secrets that way. */
const WORLD_ACCESS_BITS = 0o006

export interface TokenOptions {
  rpcTokenFile?: string
}

export interface RpcOptions extends TokenOptions {
  rpc: string
  /** The host in `rpc` was configured, and is not the default. */
  hasRpcHost?: boolean
  /** The port in `rpc` was configured, and is not 0. */
  hasRpcPort?: boolean
  /** The address is from `rpc` or a flag, and so not from settings that a node shares. */
  isRpcExplicit?: boolean
  /** If set, a node of a different network is rejected. */
  network?: string | undefined
}

/** With `requirePrivateFile`, rejects a token file that is world-readable or world-writable. */
export async function readRpcToken(
  { rpcTokenFile }: TokenOptions,
  { requirePrivateFile = false } = {}
): Promise<string | undefined> {
  if (rpcTokenFile === undefined) return validateToken(readVariable('rpc-token'), TOKEN_VARIABLE)
  const { text, mode } = await readTextFile(rpcTokenFile, 'the token file')
  // Windows has no such permission bits.
  if (requirePrivateFile && process.platform !== 'win32' && (mode & WORLD_ACCESS_BITS) !== 0) {
    throw new ChainmeshError(
      'BAD_OPTION',
      `all users have access to the token file ${rpcTokenFile}, ` +
        'and RPC listens beyond loopback: write a new token, and run chmod 600 on the file'
    )
  }
  return validateToken(getFirstLine(text).trim(), `the first line of ${rpcTokenFile}`)
}

export async function createRpcClient(options: RpcOptions): Promise<RpcClient> {
  if (options.rpc.endsWith(':0')) {
    throw new ChainmeshError(
      'BAD_OPTION',
      'rpc-port is 0, so the port is ephemeral: set --rpc to the URL that the node printed'
    )
  }
  const client = new RpcClient(options.rpc, { token: await readRpcToken(options) })
  await requireClientNetwork(client, options)
  return client
}

export async function requireClientNetwork(client: RpcClient, { network, rpc }: RpcOptions): Promise<void> {
  if (network === undefined) return
  const { findExpectedNetwork, requireNetwork } = await import('./network.js')
  const expectedNetwork = await findExpectedNetwork({ network })
  requireNetwork(expectedNetwork, (await client.call<NodeStatus>('node_status')).network, rpc)
}

function validateToken(token: string | undefined, source: string): string | undefined {
  // The token must be valid in an HTTP header.
  if (token === undefined || /^[!-~]+$/.test(token)) return token
  throw new ChainmeshError(
    'BAD_OPTION',
    `${source} must be a token of ASCII letters, digits and punctuation, with no spaces`
  )
}
