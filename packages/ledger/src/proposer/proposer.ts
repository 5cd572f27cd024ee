import { Alarm, asError, ChainmeshError, isRejection } from '@chainmesh/core'
import { getWallTime, guardErrorReporter, NODE_MANAGER_CAPABILITY, toPlainOptions } from '@chainmesh/core/internal'
import { serviceDependencies } from '@libp2p/interface'
import { decodeHeader, MAX_BLOCK_TRANSFERS, signBlock } from '../block.js'
import { isHeadStale } from '../head-status.js'
import { CatchUpDetector } from './catch-up.js'
import { findClockLeadMs } from './clock-guard.js'
import { SlotRecord } from './slot-record.js'
import type { PeerServices } from '../head-status.js'
import type { KeyPair } from '../keys/key-pair.js'
import type { Ledger } from '../ledger.js'
import type { Peers, Verdict } from '@chainmesh/core'
import type { Startable } from '@libp2p/interface'

// Timers do not follow a jump in the wall time, so a long wait is split.
const MAX_WAIT_MS = 10_000

// Much shorter than a typical slot, so that an authority that has caught up misses none.
const CATCH_UP_POLL_MS = 50

// Setting the system time causes no event.
const CLOCK_POLL_MS = 250

// A normal start has connected to its peers by then, and reports nothing.
const CATCH_UP_REPORT_DELAY_MS = 3000

export interface ProposerInit {
  ledger: Ledger
  /** One of the genesis's authorities. */
  key: KeyPair
  /** Receives each reason why no block is made. @default console.error */
  onError?: (error: Error) => void
}

export interface ProposerComponents extends PeerServices {
  nodeManager: PeerServices['nodeManager'] & Pick<Peers, 'clock' | 'getClockOffset' | 'on' | 'off'>
  /** No block is signed while it searches for a snapshot or restores one. */
  snapshotSync?: { readonly progress: { reason: string } | undefined } | undefined
  blockRelay: { publish(blocks: Uint8Array[]): Promise<Verdict[]> }
}

/** A libp2p service that makes a block in each of the authority's slots. Throws `NOT_AN_AUTHORITY`. */
export function proposer(options: ProposerInit): (components: ProposerComponents) => Startable {
  const init = toPlainOptions(options)
  if (init.ledger.schedule.findNextSlot(init.key.publicKey, 0) === undefined) {
    throw new ChainmeshError('NOT_AN_AUTHORITY', `${init.key.address} is not an authority in this network's genesis`)
  }
  return components => new Proposer(components, init)
}

class Proposer implements Startable {
  readonly [Symbol.toStringTag] = '@chainmesh/proposer'
  readonly [serviceDependencies] = [NODE_MANAGER_CAPABILITY]

  readonly #components: ProposerComponents
  readonly #ledger: Ledger
  readonly #key: KeyPair
  readonly #onError: (error: Error) => void
  readonly #slotRecord: SlotRecord
  /** The last slot that was used or skipped. */
  #lastSlot = 0
  #isClockBehind = false
  #isClockAhead = false
  /** The slot in which this run started. Earlier equivocations were not caused by it. */
  #firstSlot = 0
  /** Set until the node has caught up. `reportAt` is when to report the wait. */
  #startup: { catchUp: CatchUpDetector; reportAt: number } | undefined
  /** Set while running. */
  #alarm: Alarm | undefined
  #pendingProposal: Promise<void> | undefined

  constructor(components: ProposerComponents, { ledger, key, onError }: ProposerInit) {
    this.#components = components
    this.#ledger = ledger
    this.#key = key
    this.#onError = guardErrorReporter(onError ?? console.error)
    this.#slotRecord = new SlotRecord(ledger.path, key.address)
  }

  async start(): Promise<void> {
    this.#lastSlot = await this.#slotRecord.read()
  }

  afterStart(): void {
    const {
      nodeManager,
      nodeManager: { clock }
    } = this.#components
    this.#ledger.manifestSigner.addKey(this.#key)
    const catchUp = new CatchUpDetector(this.#ledger, this.#components, clock.now())
    nodeManager.on('join', catchUp.onJoin)
    nodeManager.list().forEach(catchUp.onJoin)
    this.#startup = { catchUp, reportAt: clock.now() + CATCH_UP_REPORT_DELAY_MS }
    this.#firstSlot = this.#ledger.schedule.getSlot(getWallTime(clock))
    this.#alarm = new Alarm(clock, () => {
      this.#scheduleProposal()
    })
    this.#scheduleProposal()
  }

  /** Stops before any other service, so that the relay still sends the last block. */
  async beforeStop(): Promise<void> {
    await this.stop()
  }

  async stop(): Promise<void> {
    this.#alarm?.clear()
    this.#alarm = undefined
    this.#endStartup()
    await this.#pendingProposal
    this.#ledger.manifestSigner.removeKey(this.#key)
  }

  #scheduleProposal(): void {
    if (this.#alarm === undefined) return
    const { schedule } = this.#ledger
    const { clock } = this.#components.nodeManager
    const now = getWallTime(clock)
    this.#checkClock(now)
    if (this.#reportEquivocation()) return
    if (!this.#checkCaughtUp(now)) return this.#alarm.scheduleBy(clock.now() + CATCH_UP_POLL_MS)
    const currentSlot = schedule.getSlot(now)
    const slot = schedule.findNextSlot(this.#key.publicKey, Math.max(currentSlot, this.#lastSlot + 1))!
    if (slot > currentSlot) {
      this.#alarm.scheduleBy(clock.now() + Math.min(schedule.getStartTime(slot) - now, MAX_WAIT_MS))
      return
    }
    if (this.#checkClockAhead(now)) return this.#alarm.scheduleBy(clock.now() + CLOCK_POLL_MS)
    this.#lastSlot = slot
    this.#pendingProposal = this.#proposeBlock(slot)
      .catch((error: unknown) => {
        this.#onError(asError(error))
      })
      .finally(() => {
        this.#scheduleProposal()
      })
  }

  #checkCaughtUp(now: number): boolean {
    const startup = this.#startup
    if (startup === undefined) return true
    const monotonicNow = this.#components.nodeManager.clock.now()
    let reason: string | undefined
    try {
      reason = this.#findSnapshotWaitReason() ?? startup.catchUp.findWaitReason(monotonicNow, now)
    } catch (error) {
      reason = `its head cannot be read: ${asError(error).message}`
    }
    if (reason === undefined) {
      this.#endStartup()
    } else if (monotonicNow >= startup.reportAt) {
      startup.reportAt = Infinity
      this.#onError(
        new ChainmeshError('NOT_CAUGHT_UP', `block signing is disabled until this node has caught up: ${reason}`)
      )
    }
    return reason === undefined
  }

  #findSnapshotWaitReason(): string | undefined {
    try {
      const progress = this.#components.snapshotSync?.progress
      return progress && `it is waiting for a snapshot: ${progress.reason}`
    } catch (error) {
      // libp2p throws when a service that the host lacks is read.
      if (asError(error).name === 'MissingServiceError') return undefined
      throw error
    }
  }

  #endStartup(): void {
    if (this.#startup !== undefined) this.#components.nodeManager.off('join', this.#startup.catchUp.onJoin)
    this.#startup = undefined
  }

  /** The latest slot of this run for which its key signed two blocks. */
  #findEquivocatedSlot(): number | undefined {
    const slot = this.#ledger.equivocations.getLatestSlot(this.#key.address)
    return slot !== undefined && slot >= this.#firstSlot ? slot : undefined
  }

  /** Returns whether the key has equivocated, which stops the proposer until it is restarted. */
  #reportEquivocation(): boolean {
    const slot = this.#findEquivocatedSlot()
    if (slot === undefined) return false
    const cause = `the key ${this.#key.address} signed two blocks for slot ${slot}, so it runs on more than one node`
    const remedy = 'this node has stopped signing: leave the key on one node, and restart that node'
    this.#onError(new ChainmeshError('EQUIVOCATION', `${cause}; ${remedy}`))
    return true
  }

  #checkClock(now: number): void {
    const behindMs = this.#ledger.schedule.getStartTime(this.#lastSlot) - now
    if (behindMs > 0 && !this.#isClockBehind) {
      const message = `the clock is ${Math.ceil(behindMs / 1000)} s behind the last block signed here; none is made until it catches up`
      this.#onError(new ChainmeshError('CLOCK_BEHIND', message))
    }
    this.#isClockBehind = behindMs > 0
  }

  /** Returns whether the clock is too far ahead. The slot then stays unused, as no earlier one could follow it. */
  #checkClockAhead(now: number): boolean {
    const { nodeManager, intake } = this.#components
    const leadMs = findClockLeadMs({
      clockOffset: nodeManager.getClockOffset(),
      headAgeMs: intake.nodeState.get().headAgeMs,
      isHeadStale: minAgeMs => this.#isHeadStale(now, minAgeMs)
    })
    if (leadMs !== undefined && !this.#isClockAhead) {
      const message = `the clock is ${Math.round(leadMs / 1000)} s ahead of its peers'; no block is signed until the system time is set`
      this.#onError(new ChainmeshError('CLOCK_AHEAD', message))
    }
    return (this.#isClockAhead = leadMs !== undefined)
  }

  /** A head that cannot be read confirms nothing. */
  #isHeadStale(now: number, minAgeMs: number): boolean {
    try {
      return isHeadStale(this.#ledger, now, minAgeMs)
    } catch {
      return true
    }
  }

  async #proposeBlock(slot: number): Promise<void> {
    const {
      intake: { nodeState },
      blockRelay
    } = this.#components
    if (nodeState.get().syncing || this.#findSnapshotWaitReason() !== undefined) return
    await this.#slotRecord.write(slot)

    // Nothing is awaited from here until the block is signed, so the head and the pool agree.
    const { chain, mempool, outbox } = this.#ledger
    const parent = chain.get(chain.status().hash)!
    if (nodeState.get().syncing || (decodeHeader(parent)?.slot ?? 0) >= slot) return
    if (this.#alarm === undefined || this.#findEquivocatedSlot() !== undefined) return
    const txs = mempool.select({ maxCount: MAX_BLOCK_TRANSFERS })
    const block = signBlock(this.#key, { network: chain.network, parent, slot, txs })
    const [verdict] = await outbox.publishProposal(block, async () => blockRelay.publish([block]))
    if (verdict !== undefined && isRejection(verdict)) {
      throw new ChainmeshError(verdict.code, `this node rejected its own block for slot ${slot}: ${verdict.reason}`)
    }
  }
}
