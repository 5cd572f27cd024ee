import { ChainmeshError, emitGuarded, EventEmitter } from '@chainmesh/core'
import { LOCAL } from '@chainmesh/intake'
import { RelaySession } from './relay-session.js'
import type { RelayHooks } from './relay-session.js'
import type { RelaySettings } from './settings.js'
import type { Relay, RelayCounts, RelayEvents } from './types.js'
import type { WireCodec } from './wire-codec.js'
import type { ProtocolComponents, Verdict } from '@chainmesh/core'
import type { ValidationQueue } from '@chainmesh/intake'
import type { Startable } from '@libp2p/interface'

export interface RelayServiceInit extends RelaySettings, RelayHooks {
  name: string
  /** Not called before `start`, when the host's other services exist. */
  getQueue: () => ValidationQueue
  createCodec?: () => WireCodec
}

/** The libp2p service. Each `start` creates a new `RelaySession`. */
export class RelayService extends EventEmitter<RelayEvents> implements Relay, Startable {
  readonly #components: ProtocolComponents
  readonly #init: RelayServiceInit
  #session: RelaySession | undefined

  constructor(components: ProtocolComponents, init: RelayServiceInit) {
    super()
    this.#components = components
    this.#init = init
  }

  get counts(): RelayCounts {
    return this.#session?.counts ?? { forwarded: 0, bodies: 0, duplicates: 0, pulls: 0 }
  }

  /** Set between `start` and `stop`. */
  protected get session(): RelaySession | undefined {
    return this.#session
  }

  async start(): Promise<void> {
    this.#session = new RelaySession(this.#components, {
      ...this.#init,
      queue: this.#init.getQueue(),
      codec: this.#init.createCodec?.(),
      onAccepted: arrivals => emitGuarded<RelayEvents, 'accepted'>(this, 'accepted', [arrivals]),
      onMissed: peer => emitGuarded<RelayEvents, 'missed'>(this, 'missed', [peer])
    })
    await this.#session.start()
  }

  /** Flushes here, as libp2p closes the connections before `stop`. */
  async beforeStop(): Promise<void> {
    await this.#session?.flush()
  }

  async stop(): Promise<void> {
    const session = this.#session
    this.#session = undefined
    await session?.stop()
  }

  async publish(items: readonly Uint8Array[], ids?: readonly Uint8Array[]): Promise<Verdict[]> {
    if (this.#session?.isStopping !== false)
      throw new ChainmeshError('NOT_RUNNING', `${this.#init.name} is not running`)
    return this.#init.getQueue().submit(items, LOCAL, ids)
  }
}
