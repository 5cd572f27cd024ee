import { hasCode, protocolViolation, unpackItems } from '@chainmesh/core'
import { PORT_BACKOFF_MS, readMinPriority } from '@chainmesh/intake/internal'
import { isPoolFull } from './pool-pressure.js'
import { joinNames, getTxName, splitNames } from './tx-names.js'
import { checkNames, FETCH_BYTES, FETCH_NAMES, FIRST_FETCH_NAMES } from './wire.js'
import type { RoundSession } from './round-session.js'
import type { TxName } from './tx-names.js'
import type { MempoolSyncContext } from './types.js'
import type { FetchEligibility, FetchTracker } from './fetch-tracker.js'
import type { Query } from './pb/mempool-sync.js'
import type { Verdict } from '@chainmesh/core'

// Twice the number of names that all other rounds can have in flight. Further names are left to the next round.
const MAX_DEFERRED_NAMES = 16 * FETCH_NAMES

// The names that a round retries before their back-off has elapsed. Each accepted transaction adds two.
const INITIAL_SPECULATIVE_NAMES = 8

// Under 1 MiB for each peer. A further name costs only its 12 bytes in each round.
const MAX_OVERSIZED_NAMES = 16_384

const MAX_UINT32 = 2 ** 32 - 1

interface FetchedTx {
  tx: Uint8Array
  id: Uint8Array
  name: TxName
}

/** Fetches the transactions that one round found, and submits them to intake in the order of the peer's pool. */
export class TxFetcher {
  readonly #context: MempoolSyncContext
  readonly #session: RoundSession
  readonly #fetchTracker: FetchTracker
  /** Names that another round was fetching. They are retried, because that round's peer may withhold them. */
  #deferredNames: TxName[] = []
  #batchSize: number = FIRST_FETCH_NAMES
  #speculativeBudget: number = INITIAL_SPECULATIVE_NAMES

  constructor(context: MempoolSyncContext, session: RoundSession, fetchTracker: FetchTracker) {
    this.#context = context
    this.#session = session
    this.#fetchTracker = fetchTracker
  }

  async fetchAll(batches: AsyncIterable<TxName[]>): Promise<void> {
    for await (const names of batches) {
      if (this.#fetchTracker.pressure.isSaturated) await this.#probePool(names)
      await this.#fetchInBatches(names)
      if (this.#isPaused) return
    }
    while (this.#deferredNames.length > 0 && !this.#isPaused) {
      const names = this.#deferredNames
      this.#deferredNames = []
      await Promise.race(new Set(names.map(name => this.#fetchTracker.getClaim(name))))
      await this.#session.waitWhileActive(0)
      await this.#fetchInBatches(names)
    }
  }

  get #isPaused(): boolean {
    return this.#context.peers.clock.now() < this.#fetchTracker.pressure.pausedUntil
  }

  /** Fetches the oldest name, which lacks no parent, the newest, and two random ones, which may rank higher. */
  async #probePool(names: TxName[]): Promise<void> {
    const { random } = this.#context.peers
    const indexes = [0, names.length - 1, Math.floor(random() * names.length), Math.floor(random() * names.length)]
    await this.#fetchInBatches([...new Set(indexes.flatMap(index => names[index] ?? []))])
  }

  async #fetchInBatches(names: TxName[]): Promise<void> {
    for (let offset = 0; offset < names.length && !this.#isPaused;) {
      const now = this.#context.peers.clock.now()
      const selectedNames: TxName[] = []
      while (offset < names.length && selectedNames.length < this.#batchSize) {
        const name = names[offset++]!
        const eligibility = this.#getEligibility(name, now)
        if (eligibility === undefined || (eligibility === 'speculative' && this.#speculativeBudget === 0)) continue
        selectedNames.push(name)
        // The verdicts of this batch decide whether the budget continues.
        if (eligibility === 'speculative' && --this.#speculativeBudget === 0) break
      }
      await this.#runIsolatingFailures(selectedNames, 'REMOTE_FAILURE', async batch => this.#claimAndFetch(batch))
      this.#batchSize = Math.min(2 * this.#batchSize, FETCH_NAMES)
    }
  }

  #getEligibility(name: TxName, now: number): FetchEligibility {
    const { oversizedNames, supportsFilters } = this.#session
    // Release 0.1.0 would send an expired transaction whether or not it has been submitted again.
    if (oversizedNames.has(name) || (!supportsFilters && this.#fetchTracker.expiredTxs.get(name, now))) return undefined
    return this.#fetchTracker.getEligibility(name, now)
  }

  #createFetchQuery(names: TxName[]): Partial<Query> {
    const now = this.#context.peers.clock.now()
    const maxAges = names.map(name => {
      const tombstone = this.#fetchTracker.expiredTxs.get(name, now)
      return tombstone === undefined ? 0 : Math.min(Math.ceil(now - tombstone.submittedAfter), MAX_UINT32)
    })
    const minPriority = readMinPriority(this.#context.mempool)
    if (minPriority > -Infinity) this.#fetchTracker.pressure.recordFull(this.#context.mempool.size)
    const { name: typeName, txs } = this.#context.intake
    return {
      fetch: joinNames(names),
      maxTxBytes: typeName === undefined ? undefined : Math.min(Math.floor(txs.maxItemBytes), MAX_UINT32),
      maxAges: maxAges.some(maxAgeMs => maxAgeMs > 0) ? maxAges : [],
      minPriority: minPriority > -Infinity ? minPriority : undefined
    }
  }

  /** A claim lasts for one attempt, so a peer that keeps failing cannot block fetches from other peers. */
  async #claimAndFetch(names: TxName[]): Promise<void> {
    const now = this.#context.peers.clock.now()
    const unclaimedNames: TxName[] = []
    for (const name of names) {
      if (!this.#fetchTracker.shouldFetch(name, now)) continue
      if (this.#fetchTracker.getClaim(name) === undefined) unclaimedNames.push(name)
      else if (this.#deferredNames.length < MAX_DEFERRED_NAMES) this.#deferredNames.push(name)
    }
    await this.#fetchTracker.runWithClaim(unclaimedNames, async () => this.#fetchTxs(unclaimedNames))
  }

  async #fetchTxs(names: TxName[]): Promise<void> {
    const { intake, counts } = this.#context
    for (const pendingNames = new Set(names); pendingNames.size > 0 && !this.#isPaused;) {
      const { data, more, tooLarge } = await this.#session.sendQuery(this.#createFetchQuery([...pendingNames]))
      const fetchedTxs = unpackItems(data, pendingNames.size).map(tx => {
        const id = intake.txs.id(tx)
        return { tx, id, name: getTxName(id) }
      })
      if (!fetchedTxs.every(({ name }) => pendingNames.delete(name)))
        throw protocolViolation('Reply.data has a transaction that was not requested')
      if (more && data.length < FETCH_BYTES)
        throw protocolViolation(
          `Reply.more is set with ${data.length} bytes of data, below the minimum of ${FETCH_BYTES}`
        )
      for (const name of splitNames(checkNames(tooLarge, FETCH_NAMES))) {
        const { oversizedNames } = this.#session
        if (pendingNames.delete(name) && oversizedNames.size < MAX_OVERSIZED_NAMES) oversizedNames.add(name)
      }
      counts.fetched += fetchedTxs.length
      const verdicts: Verdict[] = []
      await this.#runIsolatingFailures(
        fetchedTxs,
        'PORT_FAILURE',
        async batch => void verdicts.push(...(await this.#submitTxs(batch))),
        ({ name }) => {
          this.#fetchTracker.recordVerdict(name, 'refused', this.#context.peers.clock.now())
        }
      )
      this.#fetchTracker.pressure.recordVerdicts(verdicts, this.#context.peers.clock.now())
      if (!more) return
    }
  }

  async #submitTxs(fetchedTxs: FetchedTx[]): Promise<Verdict[]> {
    const { intake, mempool, peers, counts } = this.#context
    const { revision } = this.#fetchTracker
    const verdicts = await intake.txs.submit(
      fetchedTxs.map(({ tx }) => tx),
      { via: 'mempool-sync', peer: this.#session.peer },
      fetchedTxs.map(({ id }) => id)
    )
    const now = peers.clock.now()
    for (const [index, { tx, name }] of fetchedTxs.entries()) {
      const verdict = verdicts[index]!
      if (tx.length > intake.txs.maxItemBytes) {
        // Like invalid bytes, these are never fetched again.
        this.#fetchTracker.recordVerdict(name, 'invalid', now)
        this.#session.recordOversized(tx)
      } else if (isPoolFull(verdict)) {
        this.#fetchTracker.recordPoolFull(name, mempool.size, now)
      } else {
        this.#fetchTracker.recordVerdict(name, verdict.outcome, now, revision)
      }
      if (verdict.outcome !== 'accepted') continue
      counts.accepted++
      this.#speculativeBudget += 2
      this.#session.recordAccepted(tx)
    }
    return verdicts
  }

  /** Halves the batch size after each error with `code`, to isolate and skip an item that makes a pool throw. */
  async #runIsolatingFailures<Item>(
    items: Item[],
    code: string,
    processBatch: (batch: Item[]) => Promise<void>,
    onSkipped?: (item: Item) => void
  ): Promise<void> {
    for (let offset = 0, batchSize = items.length; offset < items.length;) {
      const batch = items.slice(offset, offset + batchSize)
      try {
        await processBatch(batch)
        offset += batch.length
      } catch (error) {
        if (!hasCode(error, code)) throw error
        batchSize = Math.ceil(batch.length / 2)
        if (batch.length === 1) {
          onSkipped?.(batch[0]!)
          offset++
          batchSize = items.length
        }
        await this.#session.waitWhileActive(PORT_BACKOFF_MS)
      }
    }
  }
}
