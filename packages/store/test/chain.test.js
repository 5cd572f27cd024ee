import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { sha256 } from '@chainmesh/core'
import { openChain } from '@chainmesh/store'
import test from 'ava'
import { open } from 'lmdb'
import {
  applyBlock,
  createBlock,
  createBranch,
  createNumberedTxs,
  createTempDirectory,
  decodeTxs,
  GENESIS,
  openTempChain,
  readState,
  toBytes,
  toText
} from './fixtures/chains.js'

test('blocks, head, state and transactions survive reopening, with no genesis given', async t => {
  const directory = createTempDirectory(t)
  const blocks = createBranch(GENESIS, ['a=1', 'b=2', 'a='])
  const firstChain = await openTempChain(t, { directory, rules: { apply: applyBlock }, finalityDepth: 1 })
  await firstChain.import(blocks)
  await firstChain.flush()
  await firstChain.close()
  t.throws(() => firstChain.read(0, 1, 1), { code: 'CHAIN_CLOSED' })
  await t.throwsAsync(firstChain.import(blocks), { code: 'CHAIN_CLOSED' })

  const chain = await openChain({
    directory,
    rules: genesis => ({ txs: genesis.equals(GENESIS) && decodeTxs, apply: applyBlock })
  })
  t.teardown(() => chain.close())
  t.deepEqual(chain.status(), { height: 3, hash: sha256(blocks[2]), weight: 4n, finalized: 2, lowest: 0 })
  t.deepEqual(readState(chain), { b: '2' })
  t.deepEqual(chain.findTx(sha256(toBytes('b=2'))), {
    tx: toBytes('b=2'),
    block: sha256(blocks[1]),
    height: 2,
    index: 0
  })
})

test('an unusable directory is rejected with the code of the cause, and is left unlocked', async t => {
  const directory = createTempDirectory(t)
  const assertOpenFails = (code, init) => t.throwsAsync(openChain({ directory, ...init }), { code })
  await assertOpenFails('NO_GENESIS')
  await assertOpenFails('BAD_GENESIS', { genesis: toBytes('short') })
  await assertOpenFails('BAD_GENESIS', {
    genesis: createBlock(GENESIS, 'bad'),
    rules: { txs: decodeTxs, apply: applyBlock }
  })
  await assertOpenFails('BAD_OPTION', { genesis: GENESIS, finalityDepth: -1 })
  const chain = await openChain({ directory, genesis: GENESIS })
  await assertOpenFails('DIRECTORY_LOCKED')
  t.like(await chain.import([createBlock(GENESIS)]), [{ outcome: 'accepted' }])
  await chain.close()
  await assertOpenFails('FOREIGN_NETWORK', { genesis: Buffer.alloc(32, 1) })
  await assertOpenFails('FOREIGN_NETWORK', { network: Buffer.alloc(32, 1) })
  writeFileSync(join(directory, 'file'), '')
  await assertOpenFails('BAD_DIRECTORY', { directory: join(directory, 'file') })

  const root = open({ path: directory, noSubdir: false })
  await root.openDB('meta', { keyEncoding: 'binary' }).put(toBytes('format'), 3)
  await root.close()
  t.regex((await assertOpenFails('NEWER_FORMAT')).message, /format 3/)
})

test('apply receives the parent block, and a commit becomes visible together with its head', async t => {
  const parents = []
  const rules = {
    apply: (block, state) => {
      parents.push(block.parentBlock)
      state.put(toBytes('height'), toBytes(`${block.height}`))
    }
  }
  const chain = await openTempChain(t, { rules })
  const blocks = createBranch(GENESIS, createNumberedTxs('', 40))
  const imports = Promise.all(blocks.map(block => chain.import([block])))
  while (chain.status().height < 40) {
    t.is(toText(chain.state.get(toBytes('height'))), `${chain.status().height}`)
    await new Promise(setImmediate)
  }
  await imports
  t.deepEqual(parents, [undefined, GENESIS, ...blocks.slice(0, -1)])
  chain.state.draft().put(toBytes('height'), toBytes('draft'))
  t.deepEqual([...chain.state.entries(toBytes('h'))], [[toBytes('height'), toBytes('40')]])
})
