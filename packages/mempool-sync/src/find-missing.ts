import { equalBytes, hasCode, protocolViolation } from '@chainmesh/core'
import { joinNames, NAME_BYTES, splitNames } from './tx-names.js'
import { SymbolDecoder, KEY_BYTES, SYMBOL_BYTES } from './rateless-iblt.js'
import { runInTimeSlices } from './time-slicing.js'
import {
  checkDigest,
  checkNames,
  getDigestCount,
  FIRST_FETCH_NAMES,
  getMinSymbolTotal,
  MAX_SYMBOLS,
  PAGE_NAMES
} from './wire.js'
import type { RoundSession } from './round-session.js'
import type { TxName } from './tx-names.js'
import type { MempoolSyncContext } from './types.js'
import type { SlicedTask } from './rateless-iblt.js'
import type { FetchTracker } from './fetch-tracker.js'

// Pools at different heads differ by whole blocks. A block propagates within the retry delay; after the last attempt,
// the round proceeds at any head.
const SAME_HEAD_ATTEMPTS = 4
const SAME_HEAD_RETRY_MS = 300

// Slightly above the decoding overhead, so that a one-sided difference usually needs one query.
const SYMBOLS_PER_DIFFERENCE = 1.5

// Looking up this many bytes of names takes under a millisecond.
const SLICE_BYTES = 1024 * NAME_BYTES

/** Yields batches of the names that the peer has settled and the local pool needs, oldest first. */
export async function* findMissing(
  context: MempoolSyncContext,
  session: RoundSession,
  fetchTracker: FetchTracker
): AsyncGenerator<TxName[]> {
  const {
    index,
    peers: { clock, random }
  } = context
  const key = Uint8Array.from({ length: KEY_BYTES }, () => random() * 256)
  const remoteDigest = await openRound(context, session, key)
  index.advanceTo(clock.now())
  if (getDigestCount(remoteDigest) === 0 || equalBytes(remoteDigest, index.digest)) return

  const difference = await reconcileBySymbols(context, session, key, getDigestCount(remoteDigest))
  const selectNeeded = async (names: Uint8Array): Promise<TxName[]> =>
    runInTimeSlices(filterNeeded(names, fetchTracker, clock.now()), clock, session.signal)
  if (difference === undefined) {
    for await (const page of listRemoteNames(session, getDigestCount(remoteDigest))) yield await selectNeeded(page)
    return
  }
  const missingNames = await selectNeeded(difference)
  // The peer sorts the transactions of one fetch, so only a larger set needs an `order` query.
  if (missingNames.length <= FIRST_FETCH_NAMES) yield missingNames
  else
    yield await selectNeeded(
      checkNames((await session.sendQuery({ order: joinNames(missingNames) })).data, missingNames.length)
    )
}

function* filterNeeded(names: Uint8Array, fetchTracker: FetchTracker, now: number): SlicedTask<TxName[]> {
  const neededNames: TxName[] = []
  for (let offset = 0; offset < names.length; offset += SLICE_BYTES) {
    neededNames.push(
      ...splitNames(names.subarray(offset, offset + SLICE_BYTES)).filter(name => fetchTracker.shouldFetch(name, now))
    )
    yield
  }
  return neededNames
}

/** Returns the peer's digest, preferably at a time when both nodes have the same head. */
async function openRound(
  { index, intake: { chain }, peers: { clock } }: MempoolSyncContext,
  session: RoundSession,
  key: Uint8Array
): Promise<Uint8Array> {
  for (let attempt = 0; ; attempt++) {
    const head = attempt < SAME_HEAD_ATTEMPTS ? chain?.status().hash : undefined
    index.advanceTo(clock.now())
    const { data } = await session.sendQuery({ open: { key, digest: index.digest, head: head ?? new Uint8Array(0) } })
    if (head === undefined || data.length > 0) return checkDigest(data)
    await session.waitWhileActive(SAME_HEAD_RETRY_MS)
  }
}

/** Returns the symmetric difference of the two sets, or undefined once a list would be smaller than the symbols. */
async function reconcileBySymbols(
  { index, peers: { clock } }: MempoolSyncContext,
  session: RoundSession,
  key: Uint8Array,
  remoteCount: number
): Promise<Uint8Array | undefined> {
  const maxSymbols = Math.min(MAX_SYMBOLS, (remoteCount * NAME_BYTES) / SYMBOL_BYTES)
  let totalCount = Math.max(
    getMinSymbolTotal(0),
    Math.ceil(SYMBOLS_PER_DIFFERENCE * Math.abs(remoteCount - index.settledCount))
  )
  if (totalCount > maxSymbols) return undefined
  const decoder = new SymbolDecoder(index.createEncoder(key))
  try {
    for (
      let receivedCount = 0;
      totalCount <= maxSymbols;
      receivedCount = totalCount, totalCount = getMinSymbolTotal(totalCount)
    ) {
      const { data } = await session.sendQuery({ symbols: totalCount })
      if (data.length !== (totalCount - receivedCount) * SYMBOL_BYTES)
        throw protocolViolation(
          `Reply.data has ${data.length} bytes, expected ${(totalCount - receivedCount) * SYMBOL_BYTES} for the requested symbols`
        )
      const difference = await runInTimeSlices(decoder.addSymbols(data), clock, session.signal)
      if (difference !== undefined) return difference
    }
  } catch (error) {
    // `BUSY` means that the peer has deleted its snapshot, and `UNSUPPORTED` that it serves only lists.
    if (!hasCode(error, 'BUSY') && !hasCode(error, 'UNSUPPORTED')) throw error
  }
  return undefined
}

/** Stops after `remoteCount` names, because the list of a busy pool may never end. */
async function* listRemoteNames(session: RoundSession, remoteCount: number): AsyncGenerator<Uint8Array> {
  for (let cursor = 0, remainingCount = remoteCount; remainingCount > 0; remainingCount -= PAGE_NAMES) {
    const page = await session.sendQuery({ list: cursor })
    yield checkNames(page.data, PAGE_NAMES)
    if (page.cursor === 0) return
    if (page.cursor <= cursor || page.data.length < PAGE_NAMES * NAME_BYTES)
      throw protocolViolation(
        `list page has cursor ${page.cursor} and ${page.data.length / NAME_BYTES} names, expected a cursor above ${cursor} and ${PAGE_NAMES} names`
      )
    cursor = page.cursor
  }
}
