// Snapshots and pruning under SIGKILL, over long chains, and beside random reorganisations.
import assert from 'node:assert/strict'
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { readdirSync, statSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout } from 'node:timers/promises'
import { sha256, toHex } from '@chainmesh/core'
import { exportSnapshot, listSnapshots, verifyChain } from '@chainmesh/store'
import { seededRandom } from '@chainmesh/testkit'
import test from 'ava'
import {
  applyBlock,
  createBranch,
  createNumberedTxs,
  createTempDirectory,
  decodeTxs,
  GENESIS,
  readState
} from './fixtures/chains.js'
import {
  BUSY_OPTIONS,
  BUSY_RULES,
  copySnapshot,
  createBusyBlocks,
  createStateBlocks,
  openSnapshotChain
} from './fixtures/snapshots.js'

const BUSY_BLOCKS = createBusyBlocks()

/** Kills the process `delayMs` after it has opened its chain, and returns the last height that it reported. */
async function runUntilKilled(args, delayMs) {
  const child = fork(new URL('fixtures/snapshot-process.js', import.meta.url), args)
  let [height] = await once(child, 'message')
  child.on('message', reportedHeight => (height = reportedHeight))
  await setTimeout(delayMs)
  child.kill('SIGKILL')
  assert.equal((await once(child, 'exit'))[1], 'SIGKILL')
  return height
}

/** Returns a function that advances a full chain to a height, and gives the id of its state there. */
async function openReplay(t) {
  const { chain } = await openSnapshotChain(t, { rules: BUSY_RULES })
  const idsByHeight = new Map()
  return async height => {
    if (idsByHeight.has(height)) return idsByHeight.get(height)
    await chain.import(BUSY_BLOCKS.slice(0, height))
    await chain.setHead(sha256(BUSY_BLOCKS[height - 1]))
    idsByHeight.set(height, toHex((await chain.snapshots.create()).id))
    return idsByHeight.get(height)
  }
}

const measureDirectory = directory =>
  readdirSync(directory, { recursive: true }).reduce(
    (sum, name) => sum + (statSync(join(directory, name), { throwIfNoEntry: false })?.size ?? 0),
    0
  )

test.serial('SIGKILL while snapshots are taken and blocks are pruned loses nothing', async t => {
  const random = seededRandom(1)
  const directory = createTempDirectory(t)
  const getReplayId = await openReplay(t)
  let interruptedCount = 0
  for (let run = 0; run < 12; run++) {
    const reportedHeight = await runUntilKilled([directory], 20 + 250 * random())
    const names = readdirSync(directory, { recursive: true })
    interruptedCount += Number(names.some(name => name.endsWith('.temporary')))
    const result = await verifyChain({ directory, rules: BUSY_RULES })
    t.like(result, { ok: true })
    t.true(result.height >= reportedHeight)
    for (const { id, height } of (await listSnapshots(directory)).toReversed())
      t.is(toHex(id), await getReplayId(height))
  }
  const { chain } = await openSnapshotChain(t, { directory, rules: BUSY_RULES })
  t.is(toHex((await chain.snapshots.create()).id), await getReplayId(chain.status().height))
  t.true(chain.status().lowest > 0)
  t.true(interruptedCount > 0)
})

test.serial('SIGKILL while a snapshot is imported leaves the old state or the whole new one', async t => {
  const random = seededRandom(2)
  const source = await openSnapshotChain(t, { rules: BUSY_RULES })
  await source.chain.import(BUSY_BLOCKS.slice(0, 300))
  const path = join(createTempDirectory(t), 'snapshot')
  await exportSnapshot(source.directory, (await source.chain.snapshots.create()).id, path)
  const expectedState = readState(source.chain)
  const heights = new Set()
  for (let delayMs = 5; !heights.has(300); delayMs *= 1.1 + random() / 2) {
    const { chain: oldChain, directory } = await openSnapshotChain(t, { rules: BUSY_RULES })
    await oldChain.import(BUSY_BLOCKS.slice(0, 5))
    const oldState = readState(oldChain)
    await oldChain.close()
    await runUntilKilled([directory, path], delayMs)
    t.like(await verifyChain({ directory, rules: BUSY_RULES }), { ok: true })
    const { chain } = await openSnapshotChain(t, { directory, rules: BUSY_RULES })
    heights.add(chain.status().height)
    assert.deepEqual(readState(chain), chain.status().height === 5 ? oldState : expectedState)
    if (chain.status().height === 5) await chain.snapshots.importFile(path)
    assert.deepEqual(readState(chain), expectedState)
    t.deepEqual(chain.snapshots.list(), source.chain.snapshots.list())
    await chain.close()
  }
  t.deepEqual([...heights], [5, 300])
})

test.serial('with retainBlocks the directory stops growing', async t => {
  const blocks = createBusyBlocks(3000)
  const init = { rules: BUSY_RULES, ...BUSY_OPTIONS, snapshotInterval: 100, retainBlocks: 300 }
  const { chain, directory, waitForSnapshot } = await openSnapshotChain(t, init)
  const sizes = []
  for (let height = 20; height <= blocks.length; height += 20) {
    await chain.import(blocks.slice(height - 20, height))
    if (height % 100 === 20 && height > 20) await waitForSnapshot(height - 20)
    if (height % 600 === 0) sizes.push(measureDirectory(directory))
  }
  t.log(sizes)
  t.true(sizes.at(-1) < 1.25 * sizes[0])
})

test.serial('pruning passes whole segments of the hash index, and a restart finds every kept hash', async t => {
  const blocks = createBranch(GENESIS, createNumberedTxs('', 280_000))
  const init = {
    directory: createTempDirectory(t),
    finalityDepth: 0,
    retainBlocks: 20_000,
    rules: { apply: undefined, txs: undefined }
  }
  for (const endHeight of [140_000, 270_000, 280_000]) {
    const { chain } = await openSnapshotChain(t, init)
    while (chain.status().height < endHeight)
      await chain.import(blocks.slice(chain.status().height, chain.status().height + 10_000))
    const { lowest } = chain.status()
    t.is(lowest, endHeight - 19_999)
    await chain.close()
    const reopened = (await openSnapshotChain(t, init)).chain
    for (const height of [1, lowest - 257, lowest - 256, lowest, 2 ** 17, 2 ** 18 - 1, 2 ** 18, endHeight])
      t.is(
        reopened.heightOf(sha256(blocks[height - 1])),
        height >= lowest - 256 && height <= endHeight ? height : undefined
      )
    t.is(reopened.heightOf(reopened.network), 0)
    await reopened.close()
  }
  t.like(await verifyChain({ directory: init.directory }), { ok: true, height: 280_000 })
})

test.serial(
  'under random reorganisations and restarts, a pruned chain and its snapshots agree with a full chain',
  async t => {
    for (let seed = 1; seed <= 6; seed++) {
      const random = seededRandom(seed)
      const pickInteger = max => Math.floor(random() * (max + 1))
      const finalityDepth = 5 + pickInteger(100)
      const init = {
        directory: createTempDirectory(t),
        finalityDepth,
        retainBlocks: 1 + pickInteger(80),
        snapshotInterval: 64
      }
      const full = (await openSnapshotChain(t, { finalityDepth })).chain
      let pruned = await openSnapshotChain(t, init)
      for (let step = 0; step < 25; step++) {
        const { height, finalized } = full.status()
        const depth = pickInteger(height - finalized)
        const blocks = createStateBlocks(depth + 1 + pickInteger(90), full.read(height - depth, 1, 1)[0], `s${step}-`)
        assert.deepEqual(await pruned.chain.import(blocks), await full.import(blocks), `seed ${seed}`)
        assert.deepEqual(readState(pruned.chain), readState(full), `seed ${seed}`)
        if (random() > 0.2) continue
        await pruned.chain.close()
        assert.deepEqual(pruned.errors, [])
        t.like(await verifyChain({ directory: init.directory, rules: { txs: decodeTxs, apply: applyBlock } }), {
          ok: true,
          reason: undefined
        })
        pruned = await openSnapshotChain(t, init)
      }
      const { finalized } = full.status()
      const snapshot = await pruned.waitForSnapshot(finalized - (finalized % 64))
      const { chain } = await openSnapshotChain(t)
      t.is(await copySnapshot(pruned.chain, chain, snapshot.id), undefined)
      await chain.import(pruned.chain.read(snapshot.height + 1, Infinity, Infinity))
      t.deepEqual(readState(chain), readState(full))
      t.true(pruned.chain.status().lowest > 0)
    }
  }
)
