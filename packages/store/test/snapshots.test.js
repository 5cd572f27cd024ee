import assert from 'node:assert/strict'
import { readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { equalBytes, invalid, packItems, sha256, toHex, unpackItems } from '@chainmesh/core'
import { createMempool, exportSnapshot, listSnapshots, readSnapshotFile, verifyChain } from '@chainmesh/store'
import test from 'ava'
import * as fc from 'fast-check'
import { decodeEntries, encodeEntries } from '../dist/snapshot/entry-codec.js'
import {
  applyBlock,
  createBlock,
  createBranch,
  createNumberedTxs,
  createTempDirectory,
  decodeTxs,
  GENESIS,
  getOutcomes,
  readState,
  toBytes,
  toText
} from './fixtures/chains.js'
import { extendBlocks, getHash, HEADER_GENESIS, HEADER_RULES } from './fixtures/header-rules.js'
import { copySnapshot, createStateBlocks, openSnapshotChain } from './fixtures/snapshots.js'

const SNAPSHOT_CHUNK_BYTES = 256 * 1024
const RULES = { txs: decodeTxs, apply: applyBlock }
const BLOCKS = createStateBlocks(700)
const LARGE_BLOCK = createBlock(GENESIS, `large=${'x'.repeat(3 * SNAPSHOT_CHUNK_BYTES)}`, 'small=1')
const getHeights = chain => chain.snapshots.list().map(({ height }) => height)

async function createSource(t, blocks, init) {
  const source = await openSnapshotChain(t, init)
  await source.chain.import(blocks)
  return { ...source, snapshot: await source.chain.snapshots.create() }
}

test('a snapshot at a final height equals one taken at that head, however the blocks arrived', async t => {
  const { snapshot } = await createSource(t, BLOCKS.slice(0, 400))
  for (const [batchSize, init] of [
    [700, { finalityDepth: 250 }],
    [30, { finalityDepth: 250 }],
    [700, { finalityDepth: 0 }],
    [130, { snapshotDepth: 250 }]
  ]) {
    const { chain, waitForSnapshot, errors } = await openSnapshotChain(t, { snapshotInterval: 400, ...init })
    for (let start = 0; start < 700; start += batchSize) await chain.import(BLOCKS.slice(start, start + batchSize))
    t.deepEqual(await waitForSnapshot(400), snapshot)
    t.deepEqual(errors, [])
  }
})

test('a due snapshot is taken after a restart, and only the latest are kept', async t => {
  const init = { directory: createTempDirectory(t), snapshotInterval: 100, finalityDepth: 10 }
  const first = await openSnapshotChain(t, init)
  await first.chain.import(BLOCKS.slice(0, 150))
  await first.chain.close()
  const { chain, waitForSnapshot } = await openSnapshotChain(t, init)
  t.deepEqual(await waitForSnapshot(100), (await createSource(t, BLOCKS.slice(0, 100))).snapshot)
  for (const height of [200, 300]) {
    await chain.import(BLOCKS.slice(0, height + 10))
    await waitForSnapshot(height)
  }
  await chain.close()
  t.deepEqual(getHeights(chain), [300, 200])
  t.is(readdirSync(join(init.directory, 'snapshots')).length, 2)
})

test('no snapshot is taken at a height that became final while snapshots were off', async t => {
  const init = { directory: createTempDirectory(t), finalityDepth: 10 }
  const first = await openSnapshotChain(t, init)
  await first.chain.import(BLOCKS.slice(0, 150))
  await first.chain.close()
  const { chain, waitForSnapshot } = await openSnapshotChain(t, { ...init, snapshotInterval: 100 })
  await chain.snapshots.create()
  await chain.import(BLOCKS.slice(0, 220))
  t.deepEqual(await waitForSnapshot(200), (await createSource(t, BLOCKS.slice(0, 200))).snapshot)
  t.deepEqual(getHeights(chain), [200, 150])
})

test('a reorganisation deletes the snapshot of a disconnected block, and the new branch gets its own', async t => {
  const { chain, waitForSnapshot } = await openSnapshotChain(t, { snapshotInterval: 10, snapshotDepth: 2 })
  await chain.import(BLOCKS.slice(0, 12))
  await waitForSnapshot(10)
  const otherBlocks = createStateBlocks(8, BLOCKS[4], 'other')
  await chain.import(otherBlocks)
  t.deepEqual(toHex((await waitForSnapshot(10)).hash), toHex(sha256(otherBlocks[4])))
})

test('a restored chain has the state of a replay, continues, restarts, verifies and serves its snapshot', async t => {
  const source = await createSource(t, BLOCKS.slice(0, 400))
  const { chain, directory } = await openSnapshotChain(t)
  await chain.import([...createStateBlocks(70, GENESIS, 'other'), BLOCKS[0]])
  const headChanges = []
  chain.on('head', ({ head, connected }) => headChanges.push([head.height, connected.map(({ height }) => height)]))
  t.is(await copySnapshot(source.chain, chain, source.snapshot.id), undefined)
  t.deepEqual(headChanges, [[400, [400]]])
  t.like(chain.status(), { height: 400, weight: 401n, finalized: 400, lowest: 400 })
  t.deepEqual(readState(chain), readState(source.chain))
  t.deepEqual([chain.read(399, 1, 1e6), chain.get(sha256(BLOCKS[0])), chain.hashAt(143)], [[], undefined, undefined])
  t.is(chain.heightOf(sha256(BLOCKS[143])), 144)
  t.true(equalBytes(chain.get(chain.network), GENESIS))

  await Promise.all([chain, source.chain].map(async each => each.import(BLOCKS.slice(400, 600))))
  await chain.close()
  t.like(await verifyChain({ directory, rules: RULES }), { ok: true, height: 600, lowest: 400, replayedFrom: 400 })
  const reopened = await openSnapshotChain(t, { directory })
  t.deepEqual(reopened.chain.snapshots.list(), [source.snapshot])
  t.deepEqual(await reopened.chain.snapshots.create(), await source.chain.snapshots.create())

  await source.chain.import(BLOCKS.slice(600))
  t.is(await copySnapshot(source.chain, reopened.chain, (await source.chain.snapshots.create()).id), undefined)
  t.deepEqual(readState(reopened.chain), readState(source.chain))
  t.deepEqual(getHeights(reopened.chain), [700])
  t.is((await copySnapshot(source.chain, reopened.chain, source.chain.snapshots.list()[1].id)).code, 'OLD_SNAPSHOT')
})

test('a download resumes after a restart with only its missing chunks, and changes nothing before its commit', async t => {
  const { chain: source, snapshot } = await createSource(t, [LARGE_BLOCK])
  const manifest = await source.snapshots.readManifest(snapshot.id)
  const first = await openSnapshotChain(t)
  const staged = await first.chain.snapshots.stage(manifest)
  t.deepEqual(staged.missingChunks, [0, 1, 2, 3])
  for (const index of [3, 1]) await staged.writeChunk(index, await source.snapshots.readChunk(snapshot.id, index))
  await t.throwsAsync(staged.commit(await source.snapshots.readAnchor(snapshot.id)), { message: /chunk 0/ })
  await staged.close()
  t.deepEqual([first.chain.status().height, readState(first.chain)], [0, {}])
  await first.chain.close()
  const foreignPaths = ['own.snapshot', '0-own.partial', 'own.temporary'].map(name =>
    join(first.directory, 'snapshots', name)
  )
  for (const path of foreignPaths) writeFileSync(path, 'kept')

  const { chain } = await openSnapshotChain(t, { directory: first.directory })
  const resumed = await chain.snapshots.stage(manifest)
  t.deepEqual(resumed.missingChunks, [0, 2])
  await resumed.close()
  for (const path of foreignPaths) t.is(readFileSync(path, 'utf8'), 'kept')
  t.is(await copySnapshot(source, chain, snapshot.id), undefined)
  t.deepEqual(readState(chain), readState(source))
})

test('a snapshot that is not pinned needs the rules, which see its proof and its state', async t => {
  const getProof = ({ id }) => sha256(Buffer.concat([toBytes('secret'), id]))
  const verifySnapshot = snapshot =>
    equalBytes(snapshot.proof, getProof(snapshot)) ? undefined : invalid('FORGED', 'proof')
  const signer = await createSource(t, BLOCKS.slice(0, 5), { rules: { getSnapshotProof: getProof } })
  const forger = await createSource(t, BLOCKS.slice(0, 5), { rules: { getSnapshotProof: () => toBytes('forged') } })
  const copy = async (source, rules) => {
    const { chain } = await openSnapshotChain(t, { rules })
    const verdict = await copySnapshot(source, chain, signer.snapshot.id, { isPinned: false })
    t.is(chain.status().height, verdict === undefined ? 5 : 0)
    return { chain, code: verdict?.code }
  }
  t.like(await copy(signer.chain, {}), { code: 'UNAUTHENTICATED' })
  t.like(await copy(forger.chain, { verifySnapshot }), { code: 'FORGED' })
  const withoutProof = await createSource(t, BLOCKS.slice(0, 5))
  t.like(await copy(withoutProof.chain, { verifySnapshot }), { code: 'UNAUTHENTICATED' })
  t.like(await copy(withoutProof.chain, { verifySnapshot: () => invalid('NOT_FINAL', 'block') }), { code: 'NOT_FINAL' })
  const joined = await copy(signer.chain, { verifySnapshot })
  t.like(await copy(joined.chain, { verifySnapshot }), { code: undefined })
  const verifySnapshotState = async (_, entries) =>
    invalid('BAD_ROOT', (await Array.fromAsync(entries, ([key]) => toText(key))).join())
  const { chain } = await openSnapshotChain(t, { rules: { verifySnapshotState } })
  t.like(await copySnapshot(signer.chain, chain, signer.snapshot.id), { reason: 'k0,k14,k21,k28,k7' })
})

test('a manifest or an anchor that does not match is invalid', async t => {
  const { chain: source, snapshot } = await createSource(t, BLOCKS.slice(0, 5))
  const { chain } = await openSnapshotChain(t, { checkpoints: [{ height: 6, hash: sha256(BLOCKS[5]) }] })
  const fields = unpackItems(await source.snapshots.readManifest(snapshot.id), 8)
  const [HEIGHT, WEIGHT, NETWORK, HASH, ANCESTORS] = [1, 2, 4, 5, 6]
  const ancestors = unpackItems(fields[ANCESTORS], 4)
  const anchor = await source.snapshots.readAnchor(snapshot.id)
  const verify = async (changes, otherAnchor = anchor) =>
    (await chain.snapshots.verify(packItems(Object.assign([...fields], changes)), otherAnchor, { isPinned: true }))
      ?.code
  t.is(await verify({}), undefined)
  for (const changes of [
    { [WEIGHT]: Buffer.of(9) },
    { [WEIGHT]: Buffer.of(0, 6) },
    { [HASH]: sha256(GENESIS) },
    { [NETWORK]: fields[HASH] },
    { [ANCESTORS]: packItems(ancestors.toReversed()) },
    { [HEIGHT]: Buffer.of(6) }
  ])
    t.is(await verify(changes), 'BAD_SNAPSHOT')
  t.is(await verify({}, anchor.subarray(1)), 'BAD_SNAPSHOT')
  const oneHigher = {
    [HEIGHT]: Buffer.of(6),
    [WEIGHT]: Buffer.of(7),
    [ANCESTORS]: packItems([...ancestors, fields[HASH]])
  }
  t.is(await verify(oneHigher), 'CHECKPOINT_MISMATCH')
})

test('after a restore the rules read the same ancestors as on a full node', async t => {
  const blocks = extendBlocks([HEADER_GENESIS], 320)
  const apply = ({ height, hashAt }, state) =>
    state.put(toBytes('h'), hashAt(height - 256) ?? hashAt(height - 257) ?? toBytes('none'))
  const init = { genesis: HEADER_GENESIS, rules: { ...HEADER_RULES, apply } }
  const source = await createSource(t, blocks.slice(1, 300), init)
  const { chain } = await openSnapshotChain(t, init)
  t.is(await copySnapshot(source.chain, chain, source.snapshot.id), undefined)
  t.deepEqual(getOutcomes(await chain.import([blocks[300]])), ['accepted'])
  t.is(toHex(chain.state.get(toBytes('h'))), toHex(getHash(blocks[44])))
  await source.chain.import([blocks[300]])
  t.deepEqual(await chain.snapshots.create(), await source.chain.snapshots.create())
  t.is(chain.headers.openBranch(chain.network).extend([blocks[1]]).code, 'CONFLICTS_WITH_FINALITY')
})

test('a restore checks every pooled transaction against the new state', async t => {
  const source = await createSource(t, BLOCKS.slice(0, 5))
  const { chain } = await openSnapshotChain(t)
  const check = (tx, state) => (state.get(tx) === undefined ? undefined : invalid('TAKEN', 'taken'))
  const pool = createMempool({ chain, rules: { check } })
  await pool.add([toBytes('k7'), toBytes('free')])
  await copySnapshot(source.chain, chain, source.snapshot.id)
  await pool.waitForUpdates()
  t.deepEqual(pool.select({}).map(toText), ['free'])
})

test('an exported file restores a chain, and a damaged one changes nothing', async t => {
  const source = await createSource(t, [LARGE_BLOCK])
  const path = join(createTempDirectory(t), 'exported')
  t.deepEqual(await listSnapshots(source.directory), [source.snapshot])
  await exportSnapshot(source.directory, source.snapshot.id, path)
  await t.throwsAsync(exportSnapshot(source.directory, source.snapshot.id, path), { code: 'EEXIST' })
  t.like(await readSnapshotFile(path), { height: 1, genesis: GENESIS })
  const { chain, directory } = await openSnapshotChain(t)
  const bytes = readFileSync(path)
  const flipBit = offset => bytes.with(offset, bytes.at(offset) ^ 1)
  for (const damagedBytes of [bytes.subarray(0, -1), flipBit(0), flipBit(400_000), flipBit(-100), flipBit(-7), '']) {
    writeFileSync(`${path}2`, damagedBytes)
    await t.throwsAsync(chain.snapshots.importFile(`${path}2`), { code: 'BAD_SNAPSHOT' })
  }
  await t.throwsAsync(chain.snapshots.importFile(path, { id: chain.network }), { code: 'SNAPSHOT_REJECTED' })
  t.deepEqual([chain.status().height, readdirSync(join(directory, 'snapshots'))], [0, []])
  t.deepEqual(await chain.snapshots.importFile(path, { id: source.snapshot.id }), source.snapshot)
  t.deepEqual(readState(chain), readState(source.chain))
})

test('a damaged snapshot is reported and deleted, and its chunk is not served', async t => {
  const { chain, directory, errors, snapshot } = await createSource(t, BLOCKS.slice(0, 5))
  const path = join(directory, 'snapshots', readdirSync(join(directory, 'snapshots'))[0])
  writeFileSync(path, readFileSync(path).fill(0, 30, 40))
  t.is(await chain.snapshots.readChunk(snapshot.id, 0), undefined)
  t.like(errors, [{ code: 'BAD_SNAPSHOT' }])
  t.deepEqual(chain.snapshots.list(), [])
})

test('entries survive chunking at any size, and other bytes decode or fail with BAD_SNAPSHOT', async t => {
  const valueLength = fc.oneof(
    fc.nat(9),
    fc.integer({ min: -16, max: 16 }).map(offset => SNAPSHOT_CHUNK_BYTES + offset)
  )
  const checkRoundTrip = async lengths => {
    const entries = lengths.map((length, index) => [Buffer.of(index), Buffer.alloc(length, index)])
    const chunks = await Array.fromAsync(encodeEntries(entries), chunk => Buffer.from(chunk))
    assert.ok(chunks.slice(0, -1).every(({ length }) => length === SNAPSHOT_CHUNK_BYTES))
    assert.deepEqual(await Array.fromAsync(decodeEntries(chunks)), entries)
  }
  await fc.assert(fc.asyncProperty(fc.array(valueLength, { maxLength: 6 }), checkRoundTrip), { seed: 1 })
  const checkDecoding = async chunks =>
    Array.fromAsync(decodeEntries(chunks)).then(
      () => true,
      ({ code }) => code === 'BAD_SNAPSHOT'
    )
  await fc.assert(fc.asyncProperty(fc.array(fc.uint8Array({ max: 2, maxLength: 20 })), checkDecoding), { seed: 1 })
  t.pass()
})

test('pruning keeps retainBlocks, all that is not final, and what the snapshots need', async t => {
  const { chain, directory, errors } = await openSnapshotChain(t, { retainBlocks: 20, retainSnapshots: 1 })
  await chain.import(BLOCKS.slice(0, 400))
  t.is(chain.status().lowest, 0)
  await chain.finalize(chain.hashAt(100))
  t.is(chain.status().lowest, 100)
  await chain.snapshots.create()
  await chain.import(BLOCKS.slice(400, 600))
  await chain.finalize(chain.hashAt(600))
  t.is(chain.status().lowest, 400)
  t.deepEqual(chain.read(400, 999, 1e9), BLOCKS.slice(399, 600))
  const findTxAt = height => chain.findTx(sha256(decodeTxs(BLOCKS[height - 1])[0]))?.height
  t.deepEqual([findTxAt(399), findTxAt(400), chain.read(399, 1, 1e6)], [undefined, 400, []])
  await chain.close()
  t.like(await verifyChain({ directory, rules: RULES }), { ok: true, lowest: 400, replayedFrom: 400, txCount: 201 })

  const reopened = await openSnapshotChain(t, { directory, retainBlocks: 20 })
  await reopened.chain.snapshots.delete(reopened.chain.snapshots.list()[0].id)
  await reopened.chain.import(BLOCKS.slice(600, 601))
  t.is(reopened.chain.status().lowest, 582)
  t.deepEqual(await reopened.chain.snapshots.create(), (await createSource(t, BLOCKS.slice(0, 601))).snapshot)
  t.deepEqual([...errors, ...reopened.errors], [])
})

test('with no interval, neither a restored snapshot nor a very old one stops pruning', async t => {
  const init = { retainBlocks: 10, finalityDepth: 0 }
  const source = await createSource(t, BLOCKS.slice(0, 50), init)
  const { chain } = await openSnapshotChain(t, init)
  await copySnapshot(source.chain, chain, source.snapshot.id)
  for (const each of [chain, source.chain]) await each.import(BLOCKS.slice(50, 100))
  t.deepEqual([chain.status().lowest, getHeights(chain)], [91, []])
  t.deepEqual([source.chain.status().lowest, getHeights(source.chain)], [50, [50]])
  await source.chain.import(createBranch(BLOCKS[99], createNumberedTxs('n', 20_000)))
  t.deepEqual(getHeights(source.chain), [])
})

test('rotation keeps the highest final snapshot, and one that a peer is downloading', async t => {
  const { chain, snapshot } = await createSource(t, BLOCKS.slice(0, 1), { retainSnapshots: 1 })
  const createAt = async height => {
    await chain.import(BLOCKS.slice(0, height))
    await chain.snapshots.create()
    return getHeights(chain)
  }
  await chain.snapshots.readChunk(snapshot.id, 0)
  t.deepEqual(await createAt(2), [2, 1])
  await chain.finalize(chain.hashAt(2))
  t.deepEqual(await createAt(3), [3, 2])
  t.deepEqual(await createAt(4), [4, 2])
})

test('the pool knows the latest pruned transactions as confirmed, also after a restart', async t => {
  const init = { directory: createTempDirectory(t), retainBlocks: 1, finalityDepth: 0, maxPrunedTxIds: 30 }
  const first = await openSnapshotChain(t, init)
  for (let start = 0; start < 100; start += 10) await first.chain.import(BLOCKS.slice(start, start + 10))
  await first.chain.close()
  const pool = createMempool({ chain: (await openSnapshotChain(t, init)).chain })
  const verdicts = await pool.add([5, 70, 98].map(index => decodeTxs(BLOCKS[index])[0]))
  t.deepEqual(getOutcomes(verdicts), ['accepted', 'known', 'known'])
})
