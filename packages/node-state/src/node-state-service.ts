import { Alarm, asError, emitGuarded, EventEmitter, printable } from '@chainmesh/core'
import { getWallTime, guardListener } from '@chainmesh/core/internal'
import { NodeStateMachine } from './state-machine.js'
import { listWarnings } from './warnings.js'
import type { DiscoveryProgress, Observation } from './state-machine.js'
import type { ImportPause, NodeState, NodeStateEvents, NodeStateReport, NodeWarning, SyncReport } from './types.js'
import type { Chain, Peers } from '@chainmesh/core'

// The evaluation interval in the states that time alone can end.
const ACTIVE_INTERVAL_MS = 1000

// In the other states, only a jump of the wall time comes without an event.
const IDLE_INTERVAL_MS = 10_000

// One evaluation covers all events within this time.
const EVENT_DELAY_MS = 100

// An evaluation that is this late follows a pause of the process, whose input takes about as long to read.
const RESUME_MS = 2000

export interface NodeStateComponents {
  /** A replacement for the node manager may lack `getDiscoveryStatus`. */
  nodeManager: Peers & { getDiscoveryStatus?(): DiscoveryProgress }
}

export interface NodeStateInit {
  chain: Chain | undefined
  blockIntervalMs: number | undefined
  getRulesSuspicion(): string | undefined
}

/** The state that exists only between `start` and `stop`. */
interface StateSession {
  machine: NodeStateMachine
  timer: Alarm
  headChangedAt: number
  /** The latest time for which the next evaluation is scheduled. */
  dueAt: number
  resumedAt: number
  warnings: NodeWarning[]
}

/** Collects the state machine's observations, and emits its changes. */
export class NodeStateService extends EventEmitter<NodeStateEvents> implements NodeState {
  readonly #components: NodeStateComponents
  readonly #init: NodeStateInit
  #session: StateSession | undefined
  #syncReport: SyncReport | undefined
  #importPause: ImportPause | undefined

  constructor(components: NodeStateComponents, init: NodeStateInit) {
    super()
    this.#components = components
    this.#init = init
  }

  /** Not named `start`, which libp2p would call again for the `nodeState` alias. */
  startTracking(): void {
    const { clock } = this.#components.nodeManager
    const machine = new NodeStateMachine(this.#init.blockIntervalMs, clock.now())
    const timer = new Alarm(clock, () => void this.get())
    this.#session = { machine, timer, headChangedAt: clock.now(), dueAt: Infinity, resumedAt: -Infinity, warnings: [] }
    this.#setListeners('on')
    this.#scheduleEvaluation()
  }

  stopTracking(): void {
    this.#setListeners('off')
    this.#session?.timer.clear()
    this.#session = undefined
  }

  setSyncReport(report: SyncReport | undefined): void {
    const previousReport = this.#syncReport
    this.#syncReport = report
    if (report?.networkHeight !== previousReport?.networkHeight || report?.claimCount !== previousReport?.claimCount)
      this.#scheduleEvaluation()
  }

  setImportPause(pause: ImportPause | undefined): void {
    if (pause?.isBlocked !== this.#importPause?.isBlocked) this.#scheduleEvaluation()
    this.#importPause = pause
  }

  get(): NodeStateReport {
    const { nodeManager } = this.#components
    const [now, wallTime] = [nodeManager.clock.now(), getWallTime(nodeManager.clock)]
    const session = this.#session
    if (session === undefined) return createStoppedReport(wallTime)
    const { machine, warnings: previousWarnings } = session
    const previousState = machine.decision.state
    const peers = nodeManager.list()
    const clockOffset = nodeManager.getClockOffset()
    const warnings = (session.warnings = listWarnings(clockOffset, this.#init.getRulesSuspicion()))
    const headAgeMs = this.#init.chain === undefined ? 0 : Math.round(now - session.headChangedAt)
    if (now - session.dueAt >= RESUME_MS) session.resumedAt = now
    machine.update(
      {
        ...this.#readHead(),
        headAgeMs,
        isResuming: now - session.resumedAt < RESUME_MS,
        peerCount: peers.length,
        claimCount: peers.filter(({ head }) => head !== undefined).length,
        discovery: peers.length === 0 ? nodeManager.getDiscoveryStatus?.() : undefined,
        sync: this.#syncReport,
        importPause: this.#importPause,
        warnings
      },
      now
    )
    const report: NodeStateReport = {
      ...machine.decision,
      // The offset between the clocks is in whole seconds, so that the timestamp does not jitter between calls.
      since: Math.round(machine.changedAt) + Math.round((wallTime - now) / 1000) * 1000,
      syncing: this.#syncReport?.syncing === true || this.#importPause !== undefined,
      headAgeMs,
      clockOffsetMs: clockOffset === undefined ? null : Math.round(clockOffset.offsetMs),
      warnings: structuredClone(warnings)
    }
    session.dueAt = now + getEvaluationDelayMs(report, machine.stallTimeoutMs)
    session.timer.scheduleBy(session.dueAt)
    for (const warning of warnings) {
      if (!previousWarnings.some(({ code }) => code === warning.code))
        emitGuarded<NodeStateEvents, 'warning'>(this, 'warning', [{ ...warning }])
    }
    if (report.state !== previousState) emitGuarded<NodeStateEvents, 'change'>(this, 'change', [report])
    return report
  }

  #readHead(): Pick<Observation, 'height' | 'weightDeficit'> {
    const { chain } = this.#init
    if (chain === undefined) return { height: undefined }
    try {
      const { height, weight } = chain.status()
      const { minimumWeight = 0n } = chain
      return { height, weightDeficit: weight < minimumWeight ? { weight, minimumWeight } : undefined }
    } catch (error) {
      return { height: printable(asError(error).message) }
    }
  }

  #setListeners(method: 'on' | 'off'): void {
    this.#components.nodeManager[method]('join', this.#scheduleEvaluation)
    this.#components.nodeManager[method]('leave', this.#scheduleEvaluation)
    this.#init.chain?.[method]('head', this.#onHead)
  }

  readonly #scheduleEvaluation = (): void => {
    this.#session?.timer.scheduleBy(this.#components.nodeManager.clock.now() + EVENT_DELAY_MS)
  }

  readonly #onHead = guardListener('head', (): void => {
    if (this.#session === undefined) return
    this.#session.headChangedAt = this.#components.nodeManager.clock.now()
    if (this.#session.machine.decision.state === 'stalled') this.#scheduleEvaluation()
  })
}

function getEvaluationDelayMs({ state, headAgeMs }: NodeStateReport, stallTimeoutMs: number): number {
  if (state === 'in-sync') return Math.min(Math.max(stallTimeoutMs - headAgeMs, EVENT_DELAY_MS), IDLE_INTERVAL_MS)
  return state === 'no-peers' || state === 'stalled' ? IDLE_INTERVAL_MS : ACTIVE_INTERVAL_MS
}

function createStoppedReport(wallTime: number): NodeStateReport {
  return {
    state: 'starting',
    reason: 'the node is not running',
    since: Math.round(wallTime),
    syncing: false,
    blocksBehind: 0,
    headAgeMs: 0,
    clockOffsetMs: null,
    warnings: []
  }
}
