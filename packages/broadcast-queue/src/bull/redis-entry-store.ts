import { ChainmeshError, printable } from '@chainmesh/core'
import { decodeEntry, encodeEntry } from '../entry-codec.js'
import { createEmptyCounts } from '../entry.js'
import { createQueueFullError } from '../errors.js'
import { blocksSuccessors, isFinished, isInactive } from '../status-machine.js'
import { QUEUE_STATUSES } from '../types.js'
import { SCRIPTS } from './scripts.js'
import type { QueueEntry } from '../entry.js'
import type { QueueCounts } from '../types.js'
import type { RedisConnection } from './redis-connection.js'

/** The version of the key and job layout. Each entry also has its own format version. */
const LAYOUT_VERSION = '1'

/** A batch of this size blocks Redis for a few milliseconds. */
const BATCH_SIZE = 500

/**
 * A request to process an entry, and the data of its job. `sequence` distinguishes it from a pruned entry with the same
 * txid.
 */
export interface JobRequest {
  key: string
  sequence: string
}

/**
 * The exclusive right to modify one entry. After it expires, it remains valid until another holder claims the entry.
 */
export interface EntryLease {
  key: string
  holder: string
}

export type ClaimResult =
  | { outcome: 'missing' }
  | { outcome: 'busy' }
  | { outcome: 'early'; dueAt: number }
  | { outcome: 'finished'; bytes: Uint8Array }
  /** `waiting`: the entry is claimed, but waits for an earlier entry with its `orderKey`. */
  | { outcome: 'claimed' | 'waiting'; bytes: Uint8Array }

type ScriptName = keyof typeof SCRIPTS
type ScriptArgument = string | number | boolean | Buffer
type ScriptCommands = Record<`${ScriptName}Buffer`, (...args: ScriptArgument[]) => Promise<[Buffer, Buffer?]>> & {
  readRequests(...args: ScriptArgument[]): Promise<string[]>
}

/** The entries of one queue, in Redis. */
export class RedisEntryStore<Context> {
  readonly #connection: RedisConnection
  readonly #prefix: string

  constructor(connection: RedisConnection, prefix: string) {
    this.#connection = connection
    this.#prefix = `${prefix}:`
    for (const [name, lua] of Object.entries(SCRIPTS)) connection.client.defineCommand(name, { lua, numberOfKeys: 0 })
  }

  /** Writes `LAYOUT_VERSION` for a new queue. Fails with `NEWER_FORMAT` if the queue has another version. */
  async requireLayout(): Promise<void> {
    const key = `${this.#prefix}version`
    const [, version] = await this.#connection.write(async client =>
      Promise.all([client.setnx(key, LAYOUT_VERSION), client.get(key)])
    )
    if (version !== LAYOUT_VERSION) {
      throw new ChainmeshError(
        'NEWER_FORMAT',
        `the queue in Redis has format ${printable(String(version))}, and this version reads format ${LAYOUT_VERSION}`
      )
    }
  }

  /**
   * Adds the entries of release 0.1.0 to the `chain:` sets, which that release lacks. Runs once, and is safe to
   * interrupt or repeat.
   */
  async migrateChains(): Promise<void> {
    const markerKey = `${this.#prefix}chained`
    if ((await this.#connection.read(async client => client.exists(markerKey))) === 1) return
    for await (const entries of this.scanEntries()) {
      await Promise.all(
        entries.map(async ({ key, payload: { orderKey } }) => {
          if (orderKey !== undefined) await this.#runScript('addToChain', key, orderKey)
        })
      )
    }
    await this.#connection.write(async client => client.set(markerKey, '1'))
  }

  /** Yields all entries in pages, in no order. An entry may be repeated. */
  async *scanEntries(): AsyncGenerator<Array<QueueEntry<Context>>> {
    const entryPrefix = `${this.#prefix}entry:`
    let cursor = '0'
    do {
      const page = await this.#connection.read(async client =>
        client.scan(cursor, 'MATCH', `${entryPrefix}*`, 'COUNT', BATCH_SIZE)
      )
      const entries = await Promise.all(page[1].map(async name => this.get(name.slice(entryPrefix.length))))
      yield entries.filter(entry => entry !== undefined)
      cursor = page[0]
    } while (cursor !== '0')
  }

  /** The nearest entry with the same `orderKey`. */
  async getNeighbour(key: string, direction: 'predecessor' | 'successor'): Promise<QueueEntry<Context> | undefined> {
    const [, bytes] = await this.#runScript('getNeighbour', key, direction)
    return bytes && decodeEntry(bytes)
  }

  /** Resolves with false if the entry is finished or missing. */
  async wakeEntry(key: string): Promise<boolean> {
    return (await this.#runScript('wakeEntry', key))[0] === 'done'
  }

  /** Whether a job has been requested for the entry since its job last tried to claim it. */
  async hasNewRequest(key: string): Promise<boolean> {
    return (await this.#runScript('checkRequests', key))[0] === 'requested'
  }

  /** Resolves with the stored entry, which is an earlier one if the txid already exists. */
  async add(entry: QueueEntry<Context>, maxEntries: number, maxRemembered: number): Promise<QueueEntry<Context>> {
    const {
      key,
      payload: { orderKey = '' },
      progress: { status }
    } = entry
    const [outcome, storedBytes] = await this.#runScript(
      'add',
      key,
      encodeEntry(entry),
      status,
      orderKey,
      maxEntries,
      maxRemembered
    )
    if (outcome === 'full') throw createQueueFullError(String(maxEntries))
    return storedBytes === undefined ? entry : decodeEntry(storedBytes)
  }

  async get(key: string): Promise<QueueEntry<Context> | undefined> {
    const bytes = await this.#connection.read(async client => client.hgetBuffer(`${this.#prefix}entry:${key}`, 'bytes'))
    return bytes === null ? undefined : decodeEntry(bytes)
  }

  async getCounts(): Promise<QueueCounts> {
    const storedCounts = await this.#connection.read(async client =>
      client.hmget(`${this.#prefix}counts`, ...QUEUE_STATUSES)
    )
    const counts = createEmptyCounts()
    for (const [index, status] of QUEUE_STATUSES.entries()) counts[status] = Number(storedCounts[index])
    return counts
  }

  /** With `dueCondition`, claims the entry only if it has that `sequence` and is due at `now`. */
  async claimEntry(
    { key, holder }: EntryLease,
    leaseMs: number,
    dueCondition?: { sequence: string; now: number }
  ): Promise<ClaimResult> {
    const [outcome, value] = await this.#runScript(
      'claim',
      key,
      holder,
      leaseMs,
      ...(dueCondition === undefined ? [] : [dueCondition.sequence, dueCondition.now])
    )
    return outcome === 'early' ? { outcome, dueAt: Number(value) } : ({ outcome, bytes: value } as ClaimResult)
  }

  async extendLease({ key, holder }: EntryLease, leaseMs: number): Promise<void> {
    await this.#runScript('extend', key, holder, leaseMs)
  }

  async writeCheckpoint(lease: EntryLease, entry: QueueEntry<Context>): Promise<void> {
    await this.#saveEntry('checkpoint', lease, entry)
  }

  /**
   * Stores the result of a step and releases the lease. If the entry no longer blocks its successor, requests a job for
   * that.
   */
  async commitEntry(
    lease: EntryLease,
    entry: QueueEntry<Context>,
    { shouldRequestJob }: { shouldRequestJob: boolean }
  ): Promise<void> {
    const { progress } = entry
    await this.#saveEntry(
      'commit',
      lease,
      entry,
      progress.dueAt,
      blocksSuccessors(progress),
      isFinished(progress),
      isInactive(progress),
      shouldRequestJob
    )
  }

  /**
   * Passes all job requests to `dispatchRequests`. Each is deleted only after that resolves, so it may be dispatched
   * twice.
   */
  async drainJobRequests(dispatchRequests: (requests: JobRequest[]) => Promise<void>): Promise<void> {
    for (;;) {
      const pairs = await this.#connection.read(async client => {
        return (client as unknown as ScriptCommands).readRequests(this.#prefix, '', BATCH_SIZE)
      })
      const members = pairs.filter((_, index) => index % 2 === 0)
      if (members.length === 0) return
      await dispatchRequests(
        members
          .map(node => {
            const separatorIndex = node.indexOf(' ')
            return { sequence: node.slice(0, separatorIndex), key: node.slice(separatorIndex + 1) }
          })
          .sort((a, b) => Number(a.sequence) - Number(b.sequence))
      )
      await this.#runScript('deleteRequests', '', ...pairs)
      if (members.length < BATCH_SIZE) return
    }
  }

  async pruneEntries(now: number, maxRemembered: number): Promise<void> {
    let outcome = 'more'
    while (outcome === 'more') [outcome] = await this.#runScript('prune', '', now, maxRemembered, BATCH_SIZE)
  }

  async #saveEntry(
    script: ScriptName,
    { key, holder }: EntryLease,
    entry: QueueEntry<Context>,
    ...extraArguments: ScriptArgument[]
  ): Promise<void> {
    const [outcome] = await this.#runScript(
      script,
      key,
      holder,
      encodeEntry(entry),
      entry.progress.status,
      ...extraArguments
    )
    if (outcome === 'lost')
      throw new ChainmeshError(
        'LEASE_LOST',
        `lost the lease on transaction ${printable(key)}: another worker claimed it, or it was pruned`
      )
  }

  async #runScript(script: ScriptName, key: string, ...args: ScriptArgument[]): Promise<[string, Buffer | undefined]> {
    const [outcome, value] = await this.#connection.write(async client =>
      (client as unknown as ScriptCommands)[`${script}Buffer`](this.#prefix, key, ...args)
    )
    return [outcome.toString(), value]
  }
}
