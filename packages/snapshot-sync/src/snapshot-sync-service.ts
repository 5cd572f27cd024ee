import { ChainmeshError, emitGuarded, EventEmitter, sleep } from '@chainmesh/core'
import {
  MAX_ANCHOR_BYTES,
  NODE_MANAGER_CAPABILITY,
  PORT_STOP_TIMEOUT_MS,
  PortGate,
  SNAPSHOT_CHUNK_BYTES
} from '@chainmesh/core/internal'
import { INTAKE_CAPABILITY, requireChain } from '@chainmesh/intake/internal'
import { serviceDependencies } from '@libp2p/interface'
import { SnapshotClient } from './snapshot-client.js'
import { SnapshotRestorer } from './snapshot-restorer.js'
import { READ_METHODS, SnapshotServer } from './snapshot-server.js'
import { SNAPSHOT_METADATA, SNAPSHOT_SYNC } from './wire.js'
import type { RestoreStatus } from './describe-progress.js'
import type { SnapshotSyncSettings } from './settings.js'
import type { SnapshotProgress, SnapshotSync, SnapshotSyncComponents, SnapshotSyncEvents } from './types.js'
import type { Query } from './wire.js'
import type { Logger, Startable } from '@libp2p/interface'

// The shortest interval between `progress` events that differ only in `bytes`.
const PROGRESS_INTERVAL_MS = 250

/** The state that exists only between `start` and `stop`. */
interface SnapshotSession {
  gate: PortGate
  clients: SnapshotClient[]
  restorer: SnapshotRestorer
}

/** Connects the server and the restorer to the host, and publishes the restorer's status. */
export class SnapshotSyncService extends EventEmitter<SnapshotSyncEvents> implements SnapshotSync, Startable {
  readonly [Symbol.toStringTag]: string = '@chainmesh/snapshot-sync'
  readonly [serviceDependencies]: string[] = [NODE_MANAGER_CAPABILITY, INTAKE_CAPABILITY]
  readonly #components: SnapshotSyncComponents
  readonly #settings: SnapshotSyncSettings
  readonly #log: Logger
  #session: SnapshotSession | undefined
  #progress: SnapshotProgress | undefined
  #lastEvent: { progress: SnapshotProgress; at: number } | undefined

  constructor(components: SnapshotSyncComponents, settings: SnapshotSyncSettings) {
    super()
    this.#components = components
    this.#settings = settings
    this.#log = components.logger.forComponent('chainmesh:snapshot-sync')
  }

  get progress(): SnapshotProgress | undefined {
    return this.#progress && { ...this.#progress }
  }

  beforeStart(): void {
    requireChain(this.#components, 'snapshotSync')
    if (this.#components.intake.chain.snapshots === undefined)
      throw new ChainmeshError('BAD_OPTION', 'snapshotSync() requires a chain that has snapshots')
    this.#components.nodeManager.addCapability(SNAPSHOT_SYNC)
  }

  async start(): Promise<void> {
    const { nodeManager, intake } = this.#components
    const { chain } = intake
    const settings = this.#settings
    const snapshots = chain.snapshots!
    const gate = new PortGate()
    const server = new SnapshotServer({
      snapshots: gate.wrap(snapshots, READ_METHODS),
      clock: nodeManager.clock,
      bytesPerSecond: settings.maxServeBytesPerSecond
    })
    const createClient = (name: string, maxPayloadBytes: number, kinds: Array<Query['kind']>): SnapshotClient =>
      new SnapshotClient(this.#components, {
        name,
        maxPayloadBytes,
        timeoutMs: settings.timeoutMs,
        handler: async (request, context) => server.serveQuery(request, kinds, context)
      })
    const chunkClient = createClient(SNAPSHOT_SYNC, SNAPSHOT_CHUNK_BYTES, ['offers', 'chunk'])
    const metadataClient = createClient(SNAPSHOT_METADATA, MAX_ANCHOR_BYTES, ['manifest', 'anchor'])
    const restorer = new SnapshotRestorer(
      { nodeManager, chain, snapshots, settings, chunkClient, metadataClient },
      {
        onStatus: (status, pausesImports) => this.#publishStatus(status, pausesImports),
        onRestored: snapshot => {
          this.#progress = undefined
          emitGuarded<SnapshotSyncEvents, 'restored'>(this, 'restored', [snapshot])
        },
        onFailure: error => {
          this.#log.error('%e', error)
          emitGuarded<SnapshotSyncEvents, 'failure'>(this, 'failure', [error])
        }
      }
    )
    this.#session = { gate, clients: [chunkClient, metadataClient], restorer }
    const exchangesStarted = Promise.all(this.#session.clients.map(async ({ exchange }) => exchange.start()))
    restorer.start()
    await exchangesStarted
  }

  /** Ends a download before the host closes its connections, which would look like the peers' failure. */
  beforeStop(): void {
    void this.#session?.restorer.stop()
  }

  async stop(): Promise<void> {
    if (this.#session === undefined) return
    const { gate, clients, restorer } = this.#session
    const { clock } = this.#components.nodeManager
    this.#session = undefined
    await Promise.all([
      sleep(clock, PORT_STOP_TIMEOUT_MS, restorer.stop()),
      gate.close(clock),
      ...clients.map(async ({ exchange }) => exchange.stop())
    ])
    this.#publishStatus(undefined, false)
  }

  #publishStatus(status: RestoreStatus | undefined, pausesImports: boolean): void {
    const { intake, nodeManager } = this.#components
    const progress = (this.#progress = status?.progress)
    nodeManager.setPeerSearch?.(progress?.phase === 'searching' && status!.isBlocked)
    intake.setImportPause(
      status && pausesImports ? { reason: progress!.reason, isBlocked: status.isBlocked } : undefined
    )
    if (progress === undefined) return void (this.#lastEvent = undefined)
    const now = nodeManager.clock.now()
    const last = this.#lastEvent
    const isSameStep = last?.progress.phase === progress.phase && last.progress.reason === progress.reason
    if (isSameStep && (last.progress.bytes === progress.bytes || now - last.at < PROGRESS_INTERVAL_MS)) return
    this.#lastEvent = { progress, at: now }
    emitGuarded<SnapshotSyncEvents, 'progress'>(this, 'progress', [{ ...progress }])
  }
}
