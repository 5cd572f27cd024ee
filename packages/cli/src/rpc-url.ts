/** Resolves the RPC URL of a client command. A config file shared with a node may specify only its listen address. */
import { isIPv6 } from 'node:net'
import { RPC_PORT } from './defaults.js'
import type { Command } from 'commander'

/** Derives `rpc` from `rpc-host` and `rpc-port`, unless `rpc` is set and neither of them was given as a flag. */
export function resolveRpcUrl(command: Command): void {
  const { rpc, rpcHost, rpcPort } = command.opts<{ rpc?: string; rpcHost?: string; rpcPort?: number }>()
  const hasFlag = ['rpcHost', 'rpcPort'].some(attribute => command.getOptionValueSource(attribute) === 'cli')
  const hasUrl = rpc !== undefined && !hasFlag
  command.setOptionValue('hasRpcHost', hasUrl || rpcHost !== undefined)
  command.setOptionValue('hasRpcPort', hasUrl || Boolean(rpcPort))
  command.setOptionValue('isRpcExplicit', hasUrl || hasFlag)
  if (hasUrl) return
  command.setOptionValue('rpc', `http://${toUrlHost(rpcHost?.trim() ?? '127.0.0.1')}:${rpcPort ?? RPC_PORT}`)
}

/** A server on a wildcard address is reached through loopback. */
function toUrlHost(listenHost: string): string {
  if (isIPv6(listenHost)) return /^[0:]+$/.test(listenHost) ? '[::1]' : `[${listenHost}]`
  return listenHost === '0.0.0.0' ? '127.0.0.1' : listenHost
}
