/** The rules for `Chain.snapshots`, and for a chain whose `lowest` rises. */
import { isRejection, sha256 } from '@chainmesh/core'
import { decodeSnapshotManifest, isSnapshotChunk } from '@chainmesh/core/internal'
import { assertMatches, assertOutcome, assertRule, formatValue, matchesExpected, skipRule } from './assertions.js'
import { createMalformedInputs } from './bytes.js'
import type { CheckContext, ConformanceRule, TestBlock } from './check-context.js'
import type { Chain, ChainSnapshots, SnapshotInfo, SnapshotManifest, Verdict } from '@chainmesh/core'

const SNAPSHOT_HEIGHT = 3
// Twice the largest finality depth that a fixture may have.
const PRUNED_BRANCH_LENGTH = 16

interface TestSnapshot {
  info: SnapshotInfo
  manifest: SnapshotManifest
  encoding: Uint8Array
  anchor: Uint8Array
  chunks: Uint8Array[]
}

export const SNAPSHOT_RULES: Record<string, ConformanceRule> = {
  'snapshot-create': {
    description: 'create() lists a snapshot of the head, whose id, manifest and chunks match',
    async check(context) {
      const { info, manifest, chunks } = await growAndSnapshot(context)
      const { height, hash, weight } = context.chain.status()
      assertMatches('create()', info, { id: manifest.id, height, hash, bytes: manifest.bytes })
      assertMatches('the manifest', manifest, { network: context.chain.network, height, hash, weight })
      assertMatches('the first of list()', getSnapshots(context).list()[0], info)
      for (const [index, chunk] of chunks.entries())
        assertRule(isSnapshotChunk(manifest, index, chunk), `chunk ${index} does not match the manifest`)
    }
  },
  'snapshot-unknown': {
    description: 'each read returns undefined for an unknown snapshot or chunk',
    async check(context) {
      const { info, chunks } = await growAndSnapshot(context)
      const snapshots = getSnapshots(context)
      const unknownId = sha256(info.id)
      assertMatches('readManifest() of an unknown id', await snapshots.readManifest(unknownId), undefined)
      assertMatches('readAnchor() of an unknown id', await snapshots.readAnchor(unknownId), undefined)
      assertMatches('readChunk() of an unknown id', await snapshots.readChunk(unknownId, 0), undefined)
      assertMatches('readChunk() beyond the last', await snapshots.readChunk(info.id, chunks.length), undefined)
    }
  },
  'snapshot-deterministic': {
    description: 'two chains with the same blocks create snapshots with the same id',
    async check(context) {
      const { info, blocks } = await growAndSnapshot(context)
      const otherContext = await context.openOtherPorts()
      for (const block of blocks) await otherContext.importValidBlocks([block])
      assertMatches("the second chain's snapshot", (await takeSnapshot(otherContext)).info, info)
    }
  },
  'snapshot-verify': {
    description: "verify() accepts a pinned snapshot, but not another's anchor, nor one that it cannot authenticate",
    async check(context) {
      const { encoding, anchor, blocks } = await growAndSnapshot(context)
      await context.importValidBlocks([await context.createBlock(blocks.at(-1)!)])
      const { anchor: laterAnchor } = await takeSnapshot(context)
      const snapshots = getSnapshots(await context.openOtherPorts())
      assertMatches('verify() when pinned', await snapshots.verify(encoding, anchor, { isPinned: true }), undefined)
      assertRejected("another block's anchor", await snapshots.verify(encoding, laterAnchor, { isPinned: true }))
      if (!snapshots.canAuthenticate)
        assertRejected('an unpinned snapshot', await snapshots.verify(encoding, anchor, { isPinned: false }))
      // Some of these are still the anchor, but none may cause an exception.
      for (const bytes of createMalformedInputs(anchor)) await snapshots.verify(encoding, bytes, { isPinned: true })
    }
  },
  'snapshot-stage': {
    description: 'stage() resumes with the chunks that are missing, and changes nothing before commit()',
    async check(context) {
      const { encoding, chunks } = await growAndSnapshot(context)
      if (chunks.length === 0) skipRule('the state is empty')
      const otherContext = await context.openOtherPorts()
      const indexes = [...chunks.keys()]
      const staged = await getSnapshots(otherContext).stage(encoding)
      assertMatches('missingChunks', [...staged.missingChunks], indexes)
      await staged.writeChunk(0, chunks[0]!)
      await staged.close()
      await staged.close()
      const resumed = await getSnapshots(otherContext).stage(encoding)
      await resumed.close()
      assertMatches('missingChunks, once the first is written,', [...resumed.missingChunks], indexes.slice(1))
      assertMatches('status()', otherContext.chain.status(), { height: 0, lowest: 0 })
      assertMatches('list()', getSnapshots(otherContext).list(), [])
    }
  },
  'snapshot-commit': {
    description: "commit() makes the snapshot's block the final head and the lowest, and emits head with it alone",
    async check(context) {
      const snapshot = await growAndSnapshot(context)
      const { height, hash, block } = snapshot.blocks.at(-1)!
      const otherContext = await context.openOtherPorts()
      assertMatches('commit()', await restoreSnapshot(otherContext, snapshot), undefined)
      const head = { height, hash, weight: snapshot.manifest.weight, finalized: height, lowest: height }
      assertMatches('status()', otherContext.chain.status(), head)
      assertMatches('the head events', otherContext.headChanges, [
        { head, connected: [{ height, hash, block }], disconnected: [] }
      ])
      await assertRetainedBlocks(otherContext.chain, snapshot.blocks)
    }
  },
  'snapshot-continue': {
    description: 'a restored chain accepts the next block, and then has the state of a replay',
    async check(context) {
      getSnapshots(context)
      const [firstTx, ...laterTxs] = await context.createTxs(3)
      const blocks = await context.growChain(SNAPSHOT_HEIGHT, [firstTx!])
      const otherContext = await context.openOtherPorts()
      assertMatches('commit()', await restoreSnapshot(otherContext, await takeSnapshot(context)), undefined)
      const nextBlock = await context.createBlock(blocks.at(-1)!, laterTxs)
      for (const eachContext of [context, otherContext]) await eachContext.importValidBlocks([nextBlock])
      const { info } = await takeSnapshot(context)
      assertMatches("the restored chain's next snapshot", (await takeSnapshot(otherContext)).info, info)
    }
  },
  'snapshot-obsolete': {
    description: 'commit() returns obsolete, and changes nothing, if the head is not below the snapshot',
    async check(context) {
      const snapshot = await growAndSnapshot(context)
      const otherContext = await context.openOtherPorts()
      const verdict = await restoreSnapshot(otherContext, snapshot, async () =>
        otherContext.importValidBlocks([...snapshot.blocks, await context.createBlock(snapshot.blocks.at(-1)!)])
      )
      assertOutcome('commit()', verdict, 'obsolete')
      assertMatches('status()', otherContext.chain.status(), { height: SNAPSHOT_HEIGHT + 1 })
    }
  },
  'pruning-lowest': {
    description: 'lowest never falls or exceeds finalized or a listed snapshot, and read() serves exactly from there',
    async check(context) {
      const { chain } = context
      const blocks = await context.createBranch(PRUNED_BRANCH_LENGTH)
      let previousLowest = 0
      for (const block of blocks) {
        await context.importValidBlocks([block])
        const { lowest, finalized } = chain.status()
        const maxLowest = Math.min(finalized, ...(chain.snapshots?.list() ?? []).map(({ height }) => height))
        assertRule(lowest >= previousLowest, `lowest fell from ${previousLowest} to ${lowest}`)
        assertRule(lowest <= maxLowest, `lowest is ${lowest}, above the final or snapshot height ${maxLowest}`)
        previousLowest = lowest
      }
      if (previousLowest === 0) skipRule(`the chain prunes none of ${PRUNED_BRANCH_LENGTH} blocks`)
      await assertRetainedBlocks(chain, blocks)
    }
  }
}

function getSnapshots({ chain }: CheckContext): Required<ChainSnapshots> {
  if (chain.snapshots?.create === undefined) skipRule('the chain has no snapshots.create()')
  return chain.snapshots as Required<ChainSnapshots>
}

async function growAndSnapshot(context: CheckContext): Promise<TestSnapshot & { blocks: TestBlock[] }> {
  getSnapshots(context)
  const blocks = await context.growChain(SNAPSHOT_HEIGHT, await context.createTxs(2))
  return { ...(await takeSnapshot(context)), blocks }
}

async function takeSnapshot(context: CheckContext): Promise<TestSnapshot> {
  const snapshots = getSnapshots(context)
  const info = await snapshots.create()
  const encoding = requireBytes('readManifest()', await snapshots.readManifest(info.id))
  const anchor = requireBytes('readAnchor()', await snapshots.readAnchor(info.id))
  const manifest = decodeSnapshotManifest(encoding)
  const chunks: Uint8Array[] = []
  for (const index of manifest.chunkHashes.keys())
    chunks.push(requireBytes(`readChunk(id, ${index})`, await snapshots.readChunk(info.id, index)))
  return { info, manifest, encoding, anchor, chunks }
}

async function restoreSnapshot(
  context: CheckContext,
  { encoding, anchor, chunks }: TestSnapshot,
  beforeCommit?: () => Promise<void>
): Promise<Verdict | undefined> {
  const snapshots = getSnapshots(context)
  assertMatches('verify() when pinned', await snapshots.verify(encoding, anchor, { isPinned: true }), undefined)
  const staged = await snapshots.stage(encoding)
  try {
    // Chunks arrive in any order.
    for (const index of staged.missingChunks.toReversed()) await staged.writeChunk(index, chunks[index]!)
    await beforeCommit?.()
    return await staged.commit(anchor)
  } finally {
    await staged.close()
  }
}

/** `blocks` is the best branch from height 1. A chain may still be pruning, so `lowest` is read after each block. */
async function assertRetainedBlocks(chain: Chain, blocks: TestBlock[]): Promise<void> {
  assertMatches('hashAt(0)', await chain.hashAt(0), chain.network)
  requireBytes('get(network)', await chain.get(chain.network))
  for (const { height, hash, block } of blocks) {
    const wasPruned = height < chain.status().lowest
    const actual = [await chain.read(height, 1, block.byteLength), await chain.get(hash), await chain.hashAt(height)]
    const { lowest } = chain.status()
    if (wasPruned) assertMatches(`read(${height}, 1, …), below lowest,`, actual[0], [])
    assertRule(
      height < lowest || matchesExpected(actual, [[block], block, hash]),
      `read(), get() and hashAt() of height ${height} gave ${formatValue(actual)}, though lowest is ${lowest}`
    )
  }
}

function assertRejected(description: string, verdict: Verdict | undefined): void {
  assertRule(
    verdict !== undefined && isRejection(verdict),
    `${description} got ${formatValue(verdict)}, expected a rejection`
  )
}

function requireBytes(description: string, value: Uint8Array | undefined): Uint8Array {
  assertRule(value instanceof Uint8Array, `${description} is ${formatValue(value)}, expected bytes`)
  return value
}
