import { equalBytes, hasCode, sha256 } from '@chainmesh/core'
import { linkBlock, MemoryChain } from '@chainmesh/testkit'
import test from 'ava'
import * as fc from 'fast-check'
import { Query } from '../dist/pb/block-sync.js'
import { parseBlocksReply, parseHashesReply } from '../dist/validate-reply.js'
import { AncestorSearch } from '../dist/schedule/ancestor-search.js'
import { evaluateClaims } from '../dist/schedule/claim-evaluator.js'
import { ImportBatchSizer } from '../dist/schedule/import-batch-sizer.js'
import { SyncScheduler } from '../dist/schedule/scheduler.js'
import { CHECKPOINT_INTERVAL, DownloadTask } from '../dist/schedule/download-task.js'
import { getHashes, serveQuery } from '../dist/serve.js'
import { decodeQuery, decodeReply, encodeItems } from '../dist/wire.js'
import { extendChain } from './nodes.js'

const PROPERTY_OPTIONS = { seed: 1, numRuns: 300 }
const BLOCKS = extendChain([], 200)
const CHAIN = new MemoryChain({ blocks: BLOCKS })

const concatBody = body => Buffer.concat([body].flat())
const getReply = async (chain, query) => concatBody(await serveQuery(chain, Query.encode(query)))

/** Returns the result of `decode`, or `undefined` if it throws an error with one of `codes`. */
async function ignoreErrorCodes(decode, ...codes) {
  try {
    return await decode()
  } catch (error) {
    if (codes.some(code => hasCode(error, code))) return undefined
    throw error
  }
}

const corruptionArbitrary = fc
  .tuple(fc.array(fc.tuple(fc.nat(), fc.nat(255)), { maxLength: 3 }), fc.option(fc.nat(), { freq: 2 }))
  .map(([edits, truncationOffset]) => bytes => {
    const mutatedBytes = Buffer.from(bytes)
    for (const [offset, value] of edits) mutatedBytes[offset % mutatedBytes.length] = value
    return truncationOffset === null ? mutatedBytes : mutatedBytes.subarray(0, truncationOffset % mutatedBytes.length)
  })

const rangeQueryArbitrary = fc
  .record({
    from: fc.integer({ min: 1, max: 150 }),
    offsets: fc.uniqueArray(fc.nat(50), { minLength: 1, maxLength: 5 }),
    maxBytes: fc.nat(4000)
  })
  .map(({ from, offsets, maxBytes }) => ({
    from,
    maxBytes,
    ends: offsets.sort((a, b) => a - b).map(offset => ({ height: from + offset, hash: CHAIN.hashAt(from + offset) }))
  }))

test('any bytes either decode or throw an expected error code', async t => {
  const decoders = [decodeQuery, decodeReply, body => parseHashesReply(body, { heights: [1, 2] })]
  const bytesArbitrary = fc.oneof(fc.uint8Array(), fc.uint8Array({ max: 24 }))
  await t.notThrowsAsync(
    fc.assert(
      fc.property(bytesArbitrary, async body => {
        for (const decode of decoders)
          await ignoreErrorCodes(
            () => decode(body),
            'PROTOCOL_VIOLATION',
            ...(decode === decodeQuery ? ['UNSUPPORTED'] : ['REMOTE_FAILURE'])
          )
      }),
      PROPERTY_OPTIONS
    )
  )
})

test('a corrupted query is served, or throws an expected error code', async t => {
  await t.notThrowsAsync(
    fc.assert(
      fc.property(rangeQueryArbitrary, corruptionArbitrary, async (blocks, corruptBytes) => {
        await ignoreErrorCodes(
          async () => serveQuery(CHAIN, corruptBytes(Query.encode({ blocks }))),
          'PROTOCOL_VIOLATION',
          'UNSUPPORTED'
        )
      }),
      PROPERTY_OPTIONS
    )
  )
})

test('items of any size round-trip through encodeItems and decodeReply', async t => {
  const sizesArbitrary = fc.array(fc.oneof(fc.nat(200), fc.nat(300_000)), { maxLength: 4 })
  await t.notThrowsAsync(
    fc.assert(
      fc.property(sizesArbitrary, lengths => {
        const items = lengths.map((length, index) => Buffer.alloc(length, index))
        const decodedItems = decodeReply(concatBody(encodeItems(items))).items
        return (
          decodedItems.length === items.length && decodedItems.every((item, index) => equalBytes(item, items[index]))
        )
      }),
      PROPERTY_OPTIONS
    )
  )
})

test('an honest reply reaches the highest end within maxBytes, and passes validation', async t => {
  await fc.assert(
    fc.property(rangeQueryArbitrary, async query => {
      const { from, ends, maxBytes } = query
      const rangeEnd = ends.findLast(
        ({ height }) => height === from || (height - from + 1) * BLOCKS[0].length <= maxBytes
      )
      const reply = parseBlocksReply(await getReply(CHAIN, { blocks: query }), query, CHAIN)
      t.is(reply.type, rangeEnd === undefined ? 'too-large' : 'blocks')
      t.is(reply.blocks?.length, rangeEnd && rangeEnd.height - from + 1)
    }),
    PROPERTY_OPTIONS
  )
})

test('a corrupted reply never validates as different blocks', async t => {
  await t.notThrowsAsync(
    fc.assert(
      fc.property(rangeQueryArbitrary, corruptionArbitrary, async (query, corruptBytes) => {
        const body = corruptBytes(await getReply(CHAIN, { blocks: query }))
        const reply = await ignoreErrorCodes(
          () => parseBlocksReply(body, query, CHAIN),
          'PROTOCOL_VIOLATION',
          'WRONG_BLOCKS',
          'REMOTE_FAILURE'
        )
        return (reply?.blocks ?? []).every((block, index) => equalBytes(block, BLOCKS[query.from + index - 1]))
      }),
      PROPERTY_OPTIONS
    )
  )
})

test("a task's bitmap and byte counts agree with a plain map", async t => {
  const stepsArbitrary = fc.array(
    fc.tuple(
      fc.constantFrom('addBlock', 'addBlock', 'releaseBlock', 'discardBlock'),
      fc.nat(),
      fc.integer({ min: 1, max: 99 })
    ),
    { maxLength: 150, size: 'max' }
  )
  await t.notThrowsAsync(
    fc.assert(
      fc.property(fc.integer({ min: 1, max: CHECKPOINT_INTERVAL }), stepsArbitrary, (length, actions) => {
        const heights = Array.from({ length }, (_, index) => 3 * CHECKPOINT_INTERVAL - length + 1 + index)
        const task = new DownloadTask(heights[0], heights.at(-1), [new Uint8Array(32)], 'supplier')
        /** The buffered bytes at each received height, or 0 once imported. */
        const model = new Map()
        return actions.every(([action, heightIndex, size]) => {
          const height = heights[heightIndex % length]
          if (action === 'addBlock') {
            task.addBlock(height, { block: new Uint8Array(size) })
            if (!model.has(height)) model.set(height, size)
          } else if (model.get(height) > 0) {
            task[action](height)
            if (action === 'releaseBlock') model.set(height, 0)
            else model.delete(height)
          }
          const getExpectedBytesBelow = maxHeight =>
            [...model].reduce((sum, [entryHeight, bytes]) => (entryHeight < maxHeight ? sum + bytes : sum), 0)
          return (
            heights.every(entryHeight => task.has(entryHeight) === model.has(entryHeight)) &&
            task.findFirstMissing(height) ===
              heights.find(entryHeight => entryHeight >= height && !model.has(entryHeight)) &&
            task.getBytesBelow(height) === getExpectedBytesBelow(height) &&
            task.bytes === getExpectedBytesBelow(Infinity)
          )
        })
      }),
      PROPERTY_OPTIONS
    )
  )
})

test('the ancestor search finds any fork from the finalized height up, in a few round trips', async t => {
  await fc.assert(
    fc.property(fc.nat(1e7), fc.nat(1e7), fc.nat(1e7), (minHeight, maxHeight, forkHeight) => {
      const search = new AncestorSearch(minHeight, maxHeight)
      for (let roundTripCount = 0; search.ancestor === undefined && !search.isExhausted; roundTripCount++) {
        t.true(roundTripCount < 8)
        const heights = search.getProbeHeights()
        search.narrowRange(
          heights,
          heights.map(height => Uint8Array.of(Number(height > forkHeight))),
          heights.map(() => Uint8Array.of(0))
        )
      }
      const sharedHeight = Math.min(forkHeight, maxHeight)
      t.is(search.ancestor?.height, sharedHeight < minHeight ? undefined : sharedHeight)
    }),
    PROPERTY_OPTIONS
  )
})

test('with one responsive peer, the scheduler finishes within maxBufferBytes and reports only stalled peers', async t => {
  const scenarioArbitrary = fc.record({
    runs: fc.array(fc.tuple(fc.integer({ min: 1, max: 120 }), fc.constantFrom(64, 2000, 20_000)), {
      minLength: 1,
      maxLength: 3
    }),
    maxBufferBytes: fc.constantFrom(64 * 1024, 512 * 1024, 1 << 26),
    // The number of requests that each additional peer replies to before it stalls.
    replyLimits: fc.array(fc.nat(8), { maxLength: 3 }),
    delaysMs: fc.array(fc.nat(900), { minLength: 1 })
  })
  await fc.assert(
    fc.property(scenarioArbitrary, async ({ runs, maxBufferBytes, replyLimits, delaysMs }) => {
      const blocks = runs.reduce(
        (previousBlocks, [count, blockBytes]) => extendChain(previousBlocks, count, { blockBytes }),
        []
      )
      const [remoteChain, localChain] = [new MemoryChain({ blocks }), new MemoryChain()]
      const scheduler = new SyncScheduler(localChain.status(), {
        maxBufferBytes,
        timeoutMs: 5000,
        relayGraceMs: 1000,
        getExpectedMs: () => 1
      })
      const peers = [...replyLimits, Infinity].map(remainingReplies => ({ remainingReplies, idleAt: 0 }))
      peers.forEach((_, id) => scheduler.onPeerHead(String(id), remoteChain.status(), 0))

      const deliverReply = async (request, now) => {
        if (request.type === 'blocks') {
          const body = await getReply(remoteChain, { blocks: request })
          return scheduler.onBlocksReply(
            request,
            parseBlocksReply(body, request, { link: linkBlock }),
            body.byteLength,
            now
          )
        }
        const hashes = await getHashes(remoteChain, request.heights)
        if (request.type === 'checkpoints')
          return scheduler.onCheckpointsReply(request, hashes, localChain.hashAt(request.heights[1]), now)
        return scheduler.onProbeReply(request, hashes, await getHashes(localChain, request.heights), now)
      }
      let replies = []
      for (let now = 0, requestCount = 0; localChain.status().height < blocks.length && now < 600_000; now += 50) {
        for (const { at, request } of replies) if (at <= now) await deliverReply(request, now)
        replies = replies.filter(({ at }) => at > now)
        t.true(scheduler.bufferedBytes <= maxBufferBytes)
        for (const { type, request, batch, peer, report } of scheduler.runTick(now)) {
          if (type === 'request' && peers[request.peer].remainingReplies-- > 0) {
            const server = peers[request.peer]
            server.idleAt = Math.max(server.idleAt, now) + delaysMs[requestCount++ % delaysMs.length]
            replies.push({ at: server.idleAt, request })
          } else if (type === 'import') {
            scheduler.onImported(batch, await localChain.import(batch.blocks, batch.links), now)
            scheduler.onLocalHead(localChain.status(), now)
          } else if (type === 'report' && 'reason' in report) {
            t.true(peers[peer].remainingReplies < 0, report.reason)
          }
        }
      }
      t.true(equalBytes(localChain.status().hash, sha256(blocks.at(-1))))
    }),
    { ...PROPERTY_OPTIONS, numRuns: 100 }
  )
})

test('the majority height is one that most credible peers claim at least', async t => {
  const claims = fc.array(fc.record({ height: fc.nat(5), isCredible: fc.boolean() }), { maxLength: 7 })
  const checkClaims = entries => {
    const peers = entries.map(({ height, isCredible }) => ({ head: { height }, isCredible, isAhead: () => height > 1 }))
    const voters = entries.filter(({ height, isCredible }) => isCredible || height <= 1)
    const isSupported = minHeight => 2 * voters.filter(({ height }) => height >= minHeight).length > voters.length
    t.is(
      evaluateClaims(peers, { advancedAt: -Infinity, suppliedAt: -Infinity }, 0).majorityHeight,
      [5, 4, 3, 2].find(isSupported)
    )
  }
  await t.notThrowsAsync(async () => fc.assert(fc.property(claims, checkClaims), PROPERTY_OPTIONS))
})

test('batches of a constant cost reach their target duration, and never exceed it', async t => {
  const checkCost = blockMs => {
    const sizer = new ImportBatchSizer()
    for (let batchIndex = 0; batchIndex < 6; batchIndex++) {
      t.true(sizer.maxBlocks === 1 || sizer.maxBlocks * blockMs <= 2000)
      sizer.recordBatch(sizer.maxBlocks, sizer.maxBlocks * 100, sizer.maxBlocks * blockMs)
    }
    t.true(sizer.maxBlocks === 4096 || (sizer.maxBlocks + 1) * blockMs >= 2000)
  }
  await t.notThrowsAsync(async () => fc.assert(fc.property(fc.nat(5000), checkCost), PROPERTY_OPTIONS))
})
