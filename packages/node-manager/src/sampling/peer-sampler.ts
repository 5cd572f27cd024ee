/**
 * Keeps sampling the network beyond the peer set, as Bitcoin Core's feeler connections do.
 *
 * A probe is a handshake that only compares heads. If the difference persists, a second dial follows: with the intent
 * `need` if this node needs the other, or `offer` if the other is behind and may need this one. A node without peers
 * sends `need` to the nodes that rejected it as full.
 */
import { Alarm, equalBytes } from '@chainmesh/core'
import { Backoff } from '@chainmesh/core/internal'
import { LRUCache } from 'lru-cache'
import { PROBED } from '../status/status-session.js'
import { ProbeScheduler } from './probe-scheduler.js'
import { ASSESSMENT_DELAY_MS, assessSample, canServeNextBlock } from './sample-assessment.js'
import type { AddressOrigin } from '../address-origin.js'
import type { ConnectedPeer } from '../connected-peers.js'
import type { AddressBookEntry, DialTarget } from '../discovery/address-entry.js'
import type { NodeManagerSettings } from '../settings.js'
import type { DialIntent, Hello } from '../status/hello.js'
import type { SessionOutcome, StatusSession } from '../status/status-session.js'
import type { LocalView } from './sample-assessment.js'
import type { Head } from '@chainmesh/core'
import type { Logger } from '@libp2p/interface'

// The first delay lets the ordinary dials find a free slot, which displaces no one.
const SLOT_CLAIM_BACKOFF = { initialMs: 2000, maxMs: 15_000 }

// A node that is behind through a local failure would otherwise replace a peer after every probe.
const FALLBACK_INTERVAL_MS = 2 * 60_000

// A full node requests no addresses, so it would never learn of a part of the network that only a neighbour knows.
// It asks sooner if it has nothing to probe.
const ADDRESS_REFRESH_MS = 2 * 60_000
const MIN_ADDRESS_REFRESH_MS = 30_000

// Far above the probes that a node receives within `ASSESSMENT_DELAY_MS`, and the full nodes that it dials in a minute.
const MAX_TRACKED_NODES = 256

interface ProbeResult {
  peer: string
  origin: AddressOrigin
  head: Head | undefined
  assessAt: number
  /** It was behind the local head, and understands an offer. */
  isOfferable: boolean
  isAfterPartition: boolean
}

export interface PeerSamplerInit extends Pick<
  NodeManagerSettings,
  'clock' | 'random' | 'chain' | 'network' | 'minPeers'
> {
  log: Logger
  getLocalView(): LocalView
  /** The targets that are neither connected, being dialled, blocked nor recently replaced. */
  listProbeTargets(): { entries: AddressBookEntry[]; bootstrapTargets: DialTarget[] }
  /** Undefined if the node has no address, or cannot be dialled now. */
  findDialTarget(peer: string): DialTarget | undefined
  canAdmitByClaim(origin: AddressOrigin, head: Head | undefined): boolean
  /** Resolves with undefined if no connection opened. Never rejects. */
  dial(target: DialTarget, intent: DialIntent): Promise<StatusSession | undefined>
  refreshAddresses(): void
}

export class PeerSampler {
  /** Whether the peers lack something that a head does not show, such as a snapshot. */
  isSearching: boolean = false
  readonly #init: PeerSamplerInit
  readonly #timer: Alarm
  readonly #scheduler: ProbeScheduler
  /** The results of outbound probes that await assessment, oldest first. The probe rate bounds their number. */
  readonly #pendingSamples: ProbeResult[] = []
  /** The heads of the nodes that probed this one, which may follow up with an offer. */
  readonly #proberHeads = new LRUCache<string, Head>({ max: MAX_TRACKED_NODES })
  /** The nodes that rejected this one as full, with the time of the last claim to each. */
  readonly #fullNodes = new LRUCache<string, number>({ max: MAX_TRACKED_NODES })
  readonly #claimBackoff = new Backoff(SLOT_CLAIM_BACKOFF)
  #nextClaimAt: number | undefined
  #nextFallbackAt: number = -Infinity
  #refreshedAt: number
  #isRunning: boolean = false

  constructor(init: PeerSamplerInit) {
    this.#init = init
    this.#scheduler = new ProbeScheduler(init.random, init.clock.now())
    this.#refreshedAt = init.clock.now()
    this.#timer = new Alarm(init.clock, () => this.runDueTasks())
  }

  start(): void {
    // A bootstrap node has no head to compare, and needs no peer.
    this.#isRunning = this.#init.network !== undefined
  }

  stop(): void {
    this.#isRunning = false
    this.#pendingSamples.length = 0
    this.#timer.clear()
  }

  /** Call periodically while there are peers. */
  runDueTasks(): void {
    if (!this.#isRunning) return
    const view = this.#init.getLocalView()
    while ((this.#pendingSamples[0]?.assessAt ?? Infinity) <= view.now)
      void this.#dialIfUseful(this.#pendingSamples.shift()!)
    this.#timer.scheduleBy(this.#pendingSamples[0]?.assessAt ?? Infinity)
    if (view.peers.length === 0) this.#claimSlot(view.now)
    else if (this.#init.minPeers > 0) this.#probeIfDue(view)
  }

  onProbe(session: StatusSession, { run }: Hello): void {
    const { peer, origin, head } = session
    if (!this.#isRunning) return
    if (!session.isInitiator) return void this.#proberHeads.set(peer, head)
    const { head: localHead, now } = this.#init.getLocalView()
    const isAfterPartition = this.#scheduler.recordContact(peer, run)
    const isComparable = head !== undefined && localHead !== undefined
    if (!isAfterPartition && (!isComparable || equalBytes(head.hash, localHead.hash))) return
    const isOfferable = isComparable && head.weight < localHead.weight && session.peerCount !== undefined
    const assessAt = now + ASSESSMENT_DELAY_MS
    this.#pendingSamples.push({ peer, origin, head, assessAt, isOfferable, isAfterPartition })
    this.#timer.scheduleBy(assessAt)
  }

  /** Evaluates an offer by the head of the probe that preceded it. */
  acceptsOffer(peer: string): boolean {
    const head = this.#proberHeads.get(peer)
    this.#proberHeads.delete(peer)
    return head !== undefined && this.#isNeeded(head, false)
  }

  onJoin({ id, runId }: ConnectedPeer): void {
    this.#scheduler.recordContact(id, runId)
    this.#claimBackoff.reset()
    this.#nextClaimAt = undefined
  }

  /** `connectedPeer` is undefined if the handshake failed. */
  onSessionEnded(session: StatusSession, { code, by }: SessionOutcome, connectedPeer: ConnectedPeer | undefined): void {
    const { peer } = session
    if (connectedPeer !== undefined && by === undefined)
      this.#scheduler.recordLostPeer(peer, { runId: connectedPeer.runId, wasUnreachable: code === 'TIMEOUT' })
    if (code !== 'FULL' || by !== 'them' || !session.isInitiator) this.#fullNodes.delete(peer)
    else if (!this.#fullNodes.has(peer)) this.#fullNodes.set(peer, 0)
    if (this.#isRunning) this.#timer.scheduleBy(this.#init.clock.now())
  }

  onDialFailed(peer: string): void {
    this.#scheduler.recordDialFailure(peer)
    this.#fullNodes.delete(peer)
  }

  #probeIfDue(view: LocalView): void {
    const { listProbeTargets, refreshAddresses } = this.#init
    const { now } = view
    this.#scheduler.observeHeads(view)
    if (this.#scheduler.getNextProbeAt(now) <= now) {
      const { entries, bootstrapTargets } = listProbeTargets()
      const target = this.#scheduler.selectTarget(entries, bootstrapTargets, now)
      if (target !== undefined) void this.#probeTarget(target)
      if (now - this.#refreshedAt >= (target === undefined ? MIN_ADDRESS_REFRESH_MS : ADDRESS_REFRESH_MS)) {
        this.#refreshedAt = now
        refreshAddresses()
      }
    }
    this.#timer.scheduleBy(this.#scheduler.getNextProbeAt(now))
  }

  async #probeTarget(target: DialTarget): Promise<void> {
    const session = await this.#init.dial(target, 'probe')
    if (session?.outcome?.code !== PROBED) return this.#scheduler.recordProbeResult(target, 'failed')
    this.#scheduler.recordProbeResult(target, session.peerCount === undefined ? 'legacy' : 'responded')
  }

  /** Dials one full node at a time, so that one peer is displaced and not several. */
  #claimSlot(now: number): void {
    const { findDialTarget, dial } = this.#init
    if (this.#fullNodes.size === 0) return
    if (this.#nextClaimAt !== undefined && this.#nextClaimAt <= now) {
      const target = [...this.#fullNodes.entries()]
        .sort(([, a], [, b]) => a - b)
        .values()
        .map(([peer]) => findDialTarget(peer))
        .find(candidate => candidate !== undefined)
      if (target !== undefined) {
        this.#fullNodes.set(target.peer!, now)
        void dial(target, 'need')
      }
    }
    this.#nextClaimAt = now + this.#claimBackoff.recordFailure(now)
    this.#timer.scheduleBy(this.#nextClaimAt)
  }

  async #dialIfUseful({ peer, origin, head, isOfferable, isAfterPartition }: ProbeResult): Promise<void> {
    const { findDialTarget, canAdmitByClaim, getLocalView, dial } = this.#init
    const isOnOtherBranch = head !== undefined && (await this.#isOnOtherBranch(head))
    const target = this.#isRunning ? findDialTarget(peer) : undefined
    if (target === undefined || !canAdmitByClaim(origin, head)) return
    const localHead = getLocalView().head
    if (isAfterPartition || this.#isNeeded(head!, isOnOtherBranch)) await dial(target, 'need')
    else if (isOfferable && localHead !== undefined && canServeNextBlock(localHead, head!)) await dial(target, 'offer')
  }

  #isNeeded(head: Head, isOnOtherBranch: boolean): boolean {
    const view = this.#init.getLocalView()
    const assessment = assessSample(head, isOnOtherBranch, view)
    const isWorthTrying = this.isSearching && view.head !== undefined && head.weight > view.head.weight
    const value = assessment === 'redundant' && isWorthTrying ? 'fallback' : assessment
    if (value !== 'fallback') return value === 'needed'
    if (view.now < this.#nextFallbackAt) return false
    this.#nextFallbackAt = view.now + FALLBACK_INTERVAL_MS
    return true
  }

  /** An exception from the chain is a local failure, after which the sample is evaluated by its weight alone. */
  async #isOnOtherBranch({ height, hash }: Head): Promise<boolean> {
    const { chain, log, getLocalView } = this.#init
    if (height > (getLocalView().head?.height ?? Infinity)) return true
    try {
      const localHash = await chain?.hashAt?.(height)
      return localHash !== undefined && !equalBytes(localHash, hash)
    } catch (error) {
      log.error('chain.hashAt(%d) failed - %e', height, error)
      return false
    }
  }
}
