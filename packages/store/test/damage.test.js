import { readFileSync, rmSync, statSync, truncateSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { invalid, sha256 } from '@chainmesh/core'
import { openChain, readStoredGenesis, verifyChain } from '@chainmesh/store'
import test from 'ava'
import {
  applyBlock,
  createBlock,
  createBranch,
  toBytes,
  GENESIS,
  getOutcomes,
  openTempChain,
  createTempDirectory,
  readState,
  toText,
  decodeTxs
} from './fixtures/chains.js'
import { editTables, flipBit, hashFiles, removeChecksums } from './fixtures/files.js'

const DAMAGE_ERROR = { code: 'STORE_DAMAGED' }
/** Heights 64 to 127 share one record. Every other height has a separate record. */
const BLOCKS = createBranch(
  GENESIS,
  Array.from({ length: 130 }, (_, index) => `key${index + 1}=<block ${index + 1}>`)
)
const RULES = { txs: decodeTxs, apply: applyBlock }

async function createChain(t, { blocks = BLOCKS, rules = RULES } = {}) {
  const directory = createTempDirectory(t)
  const chain = await openTempChain(t, { directory, rules })
  await chain.import(blocks)
  await chain.close()
  return directory
}

const FILE_DAMAGE = {
  'truncated to half its size': path => truncateSync(path, statSync(path).size / 2),
  'truncated within its meta pages': path => truncateSync(path, 100),
  empty: path => truncateSync(path, 0),
  zeroed: path => writeFileSync(path, Buffer.alloc(statSync(path).size)),
  deleted: path => rmSync(path)
}

for (const [releaseName, prepareDirectory] of [
  ['this release', () => {}],
  ['release 0.1.0', removeChecksums]
]) {
  for (const [name, damageFile] of Object.entries(FILE_DAMAGE)) {
    test(`a data file of ${releaseName} that is ${name} is reported with recovery instructions, and no file is modified`, async t => {
      const directory = await createChain(t)
      await prepareDirectory(directory)
      damageFile(join(directory, 'data.mdb'))
      const files = hashFiles(directory)
      const expectedError = { ...DAMAGE_ERROR, message: /data\.mdb is damaged: .* from a backup/ }
      await t.throwsAsync(openChain({ directory, genesis: GENESIS }), expectedError)
      await t.throwsAsync(readStoredGenesis(directory), expectedError)
      t.like(await verifyChain({ directory }), { ok: false, height: undefined })
      t.deepEqual(hashFiles(directory), files)
    })
  }

  for (const height of [5, 100]) {
    test(`block ${height} of ${releaseName} is never returned with a flipped bit, and adjacent blocks remain readable`, async t => {
      const directory = await createChain(t)
      await prepareDirectory(directory)
      flipBit(directory, `=<block ${height}>`)
      t.like(await verifyChain({ directory, rules: RULES }), { ok: false, height })
      const errors = []
      const chain = await openTempChain(t, { directory, rules: RULES, onError: error => errors.push(error) })
      const expectedError = { ...DAMAGE_ERROR, message: new RegExp(`height ${height} `) }
      t.throws(() => chain.get(sha256(BLOCKS[height - 1])), expectedError)
      t.throws(() => chain.read(1, 130, Infinity), expectedError)
      t.is(errors.length, 1)
      t.throws(() => chain.findTx(sha256(decodeTxs(BLOCKS[height - 1])[0])), expectedError)
      t.deepEqual(chain.read(1, height - 1, Infinity), BLOCKS.slice(0, height - 1))
      t.deepEqual(chain.read(height + 1, Infinity, Infinity), BLOCKS.slice(height))
    })
  }

  test(`a flipped bit in the body of a block of ${releaseName} is found where the hash covers only a header`, async t => {
    const decodeLink = block => ({ hash: sha256(block.subarray(0, 64)), parent: block.subarray(0, 32) })
    const verifyBlock = block =>
      sha256(block.subarray(64)).equals(block.subarray(32, 64)) ? undefined : invalid('BODY', '')
    const rules = { txs: block => [block.subarray(64)], link: decodeLink, verify: { verifyBlock } }
    const block = Buffer.concat([decodeLink(GENESIS).hash, sha256(toBytes('the body')), toBytes('the body')])
    const directory = await createChain(t, { blocks: [block], rules })
    await prepareDirectory(directory)
    flipBit(directory, 'the body')
    const chain = await openTempChain(t, { directory, rules, onError: () => {} })
    t.throws(() => chain.get(decodeLink(block).hash), DAMAGE_ERROR)
  })
}

test('blocks with no checksum are checked against the rules once, and get one with the next commit', async t => {
  let linkCount = 0
  const decodeLink = block => (linkCount++, { hash: sha256(block), parent: block.subarray(0, 32) })
  const directory = await createChain(t)
  await removeChecksums(directory)
  t.like(await verifyChain({ directory, rules: RULES }), { ok: true, height: 130 })
  const firstChain = await openTempChain(t, { directory, rules: { apply: applyBlock, link: decodeLink } })
  t.deepEqual(firstChain.read(1, Infinity, Infinity), BLOCKS)
  await firstChain.import([createBlock(BLOCKS.at(-1))])
  await firstChain.close()
  const secondChain = await openTempChain(t, { directory, rules: { apply: applyBlock, link: decodeLink } })
  linkCount = 0
  t.deepEqual([secondChain.read(1, 130, Infinity), linkCount], [BLOCKS, 0])
})

test('a damaged side block is neither returned nor applied, and an intact copy is then accepted', async t => {
  const [localBranch, sideBranch] = [createBranch(GENESIS, ['a=1']), createBranch(GENESIS, ['b=<side>', 'b=2'])]
  const directory = await createChain(t, { blocks: [...localBranch, sideBranch[0]] })
  flipBit(directory, '<side>')
  t.like(await verifyChain({ directory, rules: RULES }), { ok: false, height: undefined })
  const chain = await openTempChain(t, { directory, rules: RULES, onError: () => {} })
  t.throws(() => chain.get(sha256(sideBranch[0])), DAMAGE_ERROR)
  await t.throwsAsync(chain.import([sideBranch[1]]), DAMAGE_ERROR)
  t.deepEqual(readState(chain), { a: '1' })
  t.deepEqual(getOutcomes(await chain.import(sideBranch)), ['stored', 'accepted'])
})

test('a damaged genesis prevents opening, and a damaged parent is not passed to apply', async t => {
  const [directory, genesis] = [createTempDirectory(t), Buffer.concat([GENESIS, toBytes('<genesis>')])]
  await (await openChain({ directory, genesis })).close()
  flipBit(directory, '<genesis>')
  await t.throwsAsync(openChain({ directory }), DAMAGE_ERROR)
  t.like(await verifyChain({ directory }), { ok: false, height: 0 })

  const rules = { apply: block => (toText(block.parentBlock)?.includes('=block') ? invalid('PARENT', '') : undefined) }
  const otherDirectory = await createChain(t, { rules })
  flipBit(otherDirectory, '<block 130>')
  const chain = await openTempChain(t, { directory: otherDirectory, rules, onError: () => {} })
  await t.throwsAsync(chain.import([createBlock(BLOCKS.at(-1))]), DAMAGE_ERROR)
})

test('a first opening that was interrupted is not mistaken for damage', async t => {
  const directory = createTempDirectory(t)
  for (const name of ['chainmesh.lock', 'lock.mdb', 'data.mdb']) writeFileSync(join(directory, name), '')
  t.is(await readStoredGenesis(directory), undefined)
  t.is((await openTempChain(t, { directory })).status().height, 0)
})

test('after a power failure, verifyChain reads the commit that the next opening rolls back to', async t => {
  const directory = await createChain(t, { blocks: [] })
  const path = join(directory, 'data.mdb')
  const flushedFile = readFileSync(path)
  const chain = await openTempChain(t, { directory, rules: RULES })
  await chain.import(BLOCKS)
  await chain.close()

  // Only the meta pages of the last commit reached the disk, under another boot id.
  const pageBytes = flushedFile.readUInt32LE(48)
  const latestFile = readFileSync(path)
  for (const offset of [0, pageBytes]) {
    latestFile.copy(flushedFile, offset, offset, offset + 168)
    flushedFile.writeBigInt64LE(1n, offset + 160)
  }
  writeFileSync(path, flushedFile)
  const files = hashFiles(directory)
  t.like(await verifyChain({ directory, rules: RULES }), { ok: true, height: 0 })
  t.deepEqual(hashFiles(directory), files)
  t.is((await openTempChain(t, { directory, rules: RULES })).status().height, 0)
})

test('verifyChain passes a valid chain with side branches and duplicate transactions, and reports progress', async t => {
  const lastBlock = createBlock(BLOCKS.at(-1), 'key1=<block 1>', 'x=1', 'x=1')
  const directory = await createChain(t, { blocks: [...createBranch(GENESIS, ['a=1', 'a=2']), ...BLOCKS, lastBlock] })
  const progress = []
  const result = await verifyChain({ directory, rules: RULES, onProgress: event => progress.push(event) })
  t.deepEqual(result, { ok: true, height: 131, hash: sha256(lastBlock), weight: 132n, finalized: 0, txCount: 131 })
  t.deepEqual(progress.at(-1), { height: 131, headHeight: 131 })
})

const getTxId = height => sha256(decodeTxs(BLOCKS[height - 1])[0])
const indexTx = (getTable, id) => getTable('txs', 'binary', 'msgpack').put(id, [3, 0])
const setHeader = (getTable, weight, block) =>
  getTable('headers', 'uint32').put(7, Buffer.concat([toBytes(`${weight} `), sha256(block)]))

for (const [corruption, height, reason, editDatabase] of [
  ['a wrong weight', 7, /weight/, getTable => setHeader(getTable, 9, BLOCKS[6])],
  ['a wrong hash', 7, /hash/, getTable => setHeader(getTable, 8, GENESIS)],
  ['a missing block', 7, /missing/, getTable => getTable('blocks', 'uint32').remove(7)],
  ['a missing undo record', 70, /undo/, getTable => getTable('undo', 'uint32').remove(70)],
  ['a missing index entry', 70, /transaction index/, getTable => getTable('txs').remove(getTxId(70))],
  ['a wrong index entry', 70, /transaction index/, getTable => indexTx(getTable, getTxId(70))],
  ['an extra index entry', undefined, /131 entries/, getTable => indexTx(getTable, GENESIS)],
  ['a changed state value', undefined, /state/, getTable => getTable('state').put(toBytes('key3'), toBytes('other'))],
  ['a missing state value', undefined, /state/, getTable => getTable('state').remove(toBytes('key3'))],
  ['an extra state value', undefined, /state/, getTable => getTable('state').put(toBytes('extra'), toBytes('1'))]
]) {
  test(`verifyChain finds ${corruption}`, async t => {
    const directory = await createChain(t)
    await editTables(directory, editDatabase)
    const result = await verifyChain({ directory, rules: RULES })
    t.like(result, { ok: false, height })
    t.regex(result.reason, reason)
  })
}

test('verifyChain names the first of several bad heights, whichever check finds it', async t => {
  const directory = await createChain(t)
  flipBit(directory, '=<block 100>')
  const rejectTx = marker => tx => (toText(tx).endsWith(marker) ? invalid('BAD', 'bad') : undefined)
  const verify = { verifyTx: rejectTx('<block 90>') }
  t.like(await verifyChain({ directory, rules: { ...RULES, verify } }), { ok: false, height: 90 })
  const applyStrictly = (block, state) => (block.height === 80 ? invalid('BAD', 'bad') : applyBlock(block, state))
  t.like(await verifyChain({ directory, rules: { txs: decodeTxs, verify, apply: applyStrictly } }), {
    ok: false,
    height: 80
  })
})

test('verifyChain finds a zeroed page, which LMDB would crash on', async t => {
  const directory = await createChain(t)
  const content = readFileSync(join(directory, 'data.mdb'))
  const pageBytes = content.readUInt32LE(48)
  const offset = Math.floor(content.indexOf('key5=<block 5>') / pageBytes) * pageBytes
  writeFileSync(join(directory, 'data.mdb'), content.fill(0, offset, offset + pageBytes))
  t.regex((await verifyChain({ directory, rules: RULES })).reason, /not a valid B-tree page/)
})

test('verifyChain rejects when it cannot run, and leaves the directory unlocked', async t => {
  const directory = await createChain(t)
  await t.throwsAsync(verifyChain({ directory: join(directory, 'missing') }), { code: 'NO_GENESIS' })
  await t.throwsAsync(verifyChain({ directory, network: GENESIS }), { code: 'FOREIGN_NETWORK' })
  const failingRules = {
    txs: decodeTxs,
    apply: () => {
      throw new Error('out of memory')
    }
  }
  await t.throwsAsync(verifyChain({ directory, rules: failingRules }), { message: 'out of memory' })
  const controller = new AbortController()
  const onProgress = () => controller.abort(new Error('aborted'))
  const { signal } = controller
  await t.throwsAsync(verifyChain({ directory, rules: RULES, onProgress, signal }), { message: 'aborted' })
  await openTempChain(t, { directory })
  await t.throwsAsync(verifyChain({ directory }), { code: 'DIRECTORY_LOCKED' })
})
