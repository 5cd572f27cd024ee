import { ChainmeshError } from '@chainmesh/core'
import { printResult } from './output.js'
import { waitForAbort } from './shutdown.js'
import type { LogOptions } from './log.js'
import type { OutputOptions } from './output.js'
import type { PeerListOptions } from './peer-lists.js'
import type { RpcServerOptions } from './rpc-server-options.js'
import type { TlsInit } from '@chainmesh/node'
import type { Logger } from 'pino'

export interface ServerOptions extends LogOptions, OutputOptions, PeerListOptions, RpcServerOptions {
  dataDir: string
  listen?: string[]
  announce?: string[]
  tlsCert?: string
  tlsKey?: string
}

export function getTlsInit({ tlsCert, tlsKey }: ServerOptions): TlsInit | undefined {
  if (tlsCert !== undefined && tlsKey !== undefined) return { certFile: tlsCert, keyFile: tlsKey }
  if (tlsCert === tlsKey) return undefined
  throw new ChainmeshError('BAD_OPTION', '--tls-cert and --tls-key must be given together')
}

/** The only output of a node or a bootstrap node on standard output. */
export interface StartupInfo {
  peerId: string
  addresses: string[]
  listening: string[]
  network?: string
  rpc?: string
  statusPage?: string
  zmq?: string[]
  txTopic?: string
  blockTopic?: string
}

interface RunningServer extends Pick<StartupInfo, 'peerId' | 'addresses' | 'listening'> {
  stop(): Promise<void>
}

interface ServeContext {
  options: ServerOptions
  log: Logger
  signal: AbortSignal
}

/** Prints the addresses of a started server, and stops it when `context.signal` aborts. */
export async function serveUntilShutdown(
  server: RunningServer,
  details: Pick<StartupInfo, 'network' | 'rpc' | 'statusPage' | 'zmq' | 'txTopic' | 'blockTopic'>,
  context: ServeContext
): Promise<void> {
  const { options, log, signal } = context
  const { peerId, addresses, listening } = server
  const startupInfo: StartupInfo = { peerId, addresses, listening, ...details }
  const fields = Object.entries({ peerId, address: addresses, ...details })
  printResult(
    options,
    startupInfo,
    fields.flatMap(([name, values]) => [values].flat().map(value => [name, value]))
  )
  log.info('started')
  await waitForAbort(signal)
  log.info('stopping')
  await server.stop()
}
