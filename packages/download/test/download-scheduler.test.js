import { Download, DownloadScheduler } from '@chainmesh/download'
import { seededRandom, VirtualClock } from '@chainmesh/testkit'
import test from 'ava'
import * as fc from 'fast-check'

const CHUNK_BYTES = 16 * 1024

/**
 * Runs downloads against modelled peers, each of which has every chunk. A peer serves in order at `bytesPerMs`, after
 * `roundTripMs`. Its `behaviour` is `serve`, `withhold`, `deny`, or `leave` at its first request.
 */
function runDownloads({ seed = 1, peers, chunkCounts, groups = [], maxActiveBytes = Infinity }) {
  const clock = new VirtualClock()
  const scheduler = new DownloadScheduler({
    maxActiveBytes,
    random: seededRandom(seed),
    getExpectedMs: (peer, bytes) => peers[peer].roundTripMs + bytes / 1000
  })
  const downloads = chunkCounts.map((count, index) => new Download(count, CHUNK_BYTES, groups[index] ?? ''))
  const result = { requests: [], completedAtMs: [], maxActiveCount: 0, newCount: 0 }
  const pendingRequests = new Set()
  const freeTimes = peers.map(() => 0)
  for (const peer of peers.keys()) scheduler.addPeer(`${peer}`)
  downloads.forEach((download, index) => {
    scheduler.addDownload(download)
    for (const peer of peers.keys()) download.addAvailable(`${peer}`, Array(chunkCounts[index]).keys())
  })

  function respond(peer) {
    const request = scheduler.takeResponse(peer, clock.now())
    pendingRequests.delete(request)
    if (peers[peer].behaviour === 'deny') return scheduler.failRequest(request)
    scheduler.recordBytes(CHUNK_BYTES, clock.now())
    result.newCount += Number(scheduler.completeRequest(peer, request, clock.now()))
    if (request.download.isComplete) result.completedAtMs[downloads.indexOf(request.download)] ??= clock.elapsedMs
  }

  while (!downloads.every(({ isComplete }) => isComplete)) {
    for (const [peer, requests] of scheduler.takeRequests(clock.now())) {
      const { behaviour = 'serve', roundTripMs, bytesPerMs } = peers[peer]
      for (const request of requests) {
        result.requests.push(`${peer} ${downloads.indexOf(request.download)} ${request.index}`)
        pendingRequests.add(request)
        freeTimes[peer] = Math.max(freeTimes[peer], clock.now() + roundTripMs) + CHUNK_BYTES / bytesPerMs
        if (behaviour === 'serve' || behaviour === 'deny') clock.scheduleAt(freeTimes[peer], () => respond(peer))
      }
      if (behaviour === 'leave') clock.after(1, () => scheduler.removePeer(peer))
    }
    result.maxActiveCount = Math.max(result.maxActiveCount, [...pendingRequests].filter(({ isLate }) => !isLate).length)
    const { dueAt } = scheduler
    if (!clock.runNextTimer(Math.min(dueAt, Number.MAX_SAFE_INTEGER)) && dueAt === Infinity)
      throw new Error('the download is stuck')
  }
  return result
}

const linkFields = { roundTripMs: fc.integer({ min: 1, max: 400 }), bytesPerMs: fc.integer({ min: 10, max: 10_000 }) }

test('with one honest peer, every chunk arrives, none is requested twice from one peer, and the budget holds', async t => {
  await fc.assert(
    fc.property(
      fc.record({
        seed: fc.integer(),
        honestPeer: fc.record(linkFields),
        otherPeers: fc.array(
          fc.record({ ...linkFields, behaviour: fc.constantFrom('serve', 'withhold', 'deny', 'leave') }),
          { maxLength: 5 }
        ),
        chunkCounts: fc.array(fc.integer({ min: 1, max: 60 }), { minLength: 1, maxLength: 3 }),
        maxActiveCount: fc.integer({ min: 1, max: 100 })
      }),
      ({ seed, honestPeer, otherPeers, chunkCounts, maxActiveCount }) => {
        const peers = [...otherPeers, honestPeer]
        const result = runDownloads({ seed, peers, chunkCounts, maxActiveBytes: maxActiveCount * CHUNK_BYTES })
        return (
          result.newCount === chunkCounts.reduce((a, b) => a + b) &&
          new Set(result.requests).size === result.requests.length &&
          result.maxActiveCount <= maxActiveCount
        )
      }
    ),
    { seed: 1, numRuns: 300 }
  )
  t.pass()
})

test('peers supply in proportion to their speeds, with few duplicates', t => {
  const peers = [4000, 1000].map(bytesPerMs => ({ roundTripMs: 100, bytesPerMs }))
  const { requests, completedAtMs } = runDownloads({ peers, chunkCounts: [1000] })
  const fastCount = requests.filter(request => request.startsWith('0 ')).length
  t.true(fastCount > 750 && fastCount < 850, `${fastCount} requests`)
  t.true(requests.length < 1020)
  t.true(completedAtMs[0] < (1.2 * 1000 * CHUNK_BYTES) / 5000)
})

test("one group's backlog takes at most half of a peer, and within a group the oldest download goes first", t => {
  const peers = [{ roundTripMs: 10, bytesPerMs: 1000 }]
  const { completedAtMs } = runDownloads({ peers, chunkCounts: [100, 100, 100, 100], groups: ['a', 'a', 'a', 'b'] })
  t.deepEqual(
    completedAtMs.map(ms => Math.round((ms * 1000) / CHUNK_BYTES / 100)),
    [2, 3, 4, 2]
  )
})
