import { sleep } from '@chainmesh/core'
import { requireOptionalVerdict } from './check-offer.js'
import { SnapshotDownloader } from './snapshot-downloader.js'
import type { VerifiedSnapshot, OfferTracker } from './offer-tracker.js'
import type { RestoreContext } from './restore-context.js'
import type { Verdict } from '@chainmesh/core'

// The interval at which the peers' heads are checked for the blocks after the snapshot.
const BLOCK_SOURCE_INTERVAL_MS = 500

// An unpinned download's speed is assessed at this interval, in which a link of 10 kB/s carries one chunk.
const ASSESSMENT_INTERVAL_MS = 30_000

// Another snapshot replaces it only if that should complete this many times sooner, as the chunks so far are lost.
const MIN_SPEEDUP = 4

export type AttemptStep = 'staging' | 'downloading' | 'awaiting-blocks' | 'importing'

/** Stages, downloads and commits one snapshot. */
export class RestoreAttempt {
  readonly candidate: VerifiedSnapshot
  step: AttemptStep = 'staging'
  downloader: SnapshotDownloader | undefined
  readonly #context: RestoreContext
  readonly #offers: OfferTracker
  readonly #controller = new AbortController()
  #assessment: { at: number; storedBytes: number } | undefined

  constructor(context: RestoreContext, offers: OfferTracker, candidate: VerifiedSnapshot) {
    this.#context = context
    this.#offers = offers
    this.candidate = candidate
  }

  get isAborted(): boolean {
    return this.#controller.signal.aborted
  }

  abort(): void {
    this.#controller.abort()
  }

  /** Returns the verdict of `commit`. Rejects if the port throws, or after `abort`. */
  async run(onStep: () => void, onCloseFailure: (error: unknown) => void): Promise<Verdict | undefined> {
    const { nodeManager, snapshots } = this.#context
    const { signal } = this.#controller
    const staged = await snapshots.stage(this.candidate.encoding)
    const startStep = (step: AttemptStep): void => {
      this.step = step
      onStep()
      signal.throwIfAborted()
    }
    try {
      this.downloader = new SnapshotDownloader(this.#context, this.#offers, this.candidate, staged)
      this.step = 'downloading'
      await this.downloader.run(signal)
      // Without them the node would have a stale head, on which it might make blocks.
      if (!this.#hasBlockSource()) startStep('awaiting-blocks')
      while (!this.#hasBlockSource()) await sleep(nodeManager.clock, BLOCK_SOURCE_INTERVAL_MS, signal)
      startStep('importing')
      return requireOptionalVerdict(await staged.commit(this.candidate.anchor, { signal }))
    } finally {
      await Promise.try(async () => staged.close()).catch(onCloseFailure)
    }
  }

  /** Whether no peer supplies the snapshot, or another would complete far sooner. Call it regularly. */
  isTooSlow(now: number): boolean {
    if (this.downloader === undefined || this.step === 'importing') return false
    const { storedBytes, sourceCount } = this.downloader
    const previous = (this.#assessment ??= { at: now, storedBytes })
    if (now - previous.at < ASSESSMENT_INTERVAL_MS) return false
    this.#assessment = { at: now, storedBytes }
    const newBytes = storedBytes - previous.storedBytes
    if (newBytes === 0 && sourceCount === 0) return true
    const remainingMs = ((this.candidate.manifest.bytes - storedBytes) / newBytes) * (now - previous.at)
    return this.#offers.candidates.some(
      ({ id, manifest }) =>
        id !== this.candidate.id &&
        this.#offers
          .getHolders(id)
          .some(peer => MIN_SPEEDUP * this.#context.nodeManager.expectedMs(peer, manifest.bytes) < remainingMs)
    )
  }

  #hasBlockSource(): boolean {
    const { height } = this.candidate.manifest
    return this.#context.nodeManager
      .list()
      .some(({ head }) => head !== undefined && head.height >= height && head.lowest <= height + 1)
  }
}
