import { rmSync, statSync, truncateSync } from 'node:fs'
import { join } from 'node:path'
import { DurableQueue, LmdbStore } from '@chainmesh/broadcast-queue/durable'
import test from 'ava'
import { createTempDirectory } from '../../store/test/fixtures/chains.js'
import { hashFiles } from '../../store/test/fixtures/files.js'

async function createQueue(t) {
  const path = createTempDirectory(t)
  const queue = new DurableQueue({ path, broadcast: () => {} })
  await queue.enqueue({ txid: 'one', tx: Buffer.alloc(50_000) })
  await t.throwsAsync(LmdbStore.verify(path), { code: 'DIRECTORY_LOCKED' })
  await queue.close()
  return path
}

test('verify counts the entries of a stopped queue, and changes nothing', async t => {
  const path = await createQueue(t)
  const files = hashFiles(path)
  t.deepEqual([await LmdbStore.verify(path), await LmdbStore.verify(join(path, 'missing'))], [1, 0])
  t.deepEqual(hashFiles(path), files)
})

for (const [name, damageFile] of Object.entries({
  'is truncated': dataFile => truncateSync(dataFile, statSync(dataFile).size / 2),
  'is empty': dataFile => truncateSync(dataFile, 0),
  'is deleted': dataFile => rmSync(dataFile),
  'is deleted with its directory': dataFile => rmSync(join(dataFile, '..'), { recursive: true })
})) {
  test(`a queue whose data file ${name} fails to open, and no file is modified`, async t => {
    const path = await createQueue(t)
    damageFile(join(path, 'entries', 'data.mdb'))
    const files = hashFiles(path)
    const expectedError = { code: 'STORE_DAMAGED', message: /entries.data\.mdb is damaged: .* from a backup/ }
    t.throws(() => new DurableQueue({ path, broadcast: () => {} }), expectedError)
    await t.throwsAsync(LmdbStore.verify(path), expectedError)
    t.deepEqual(hashFiles(path), files)
  })
}
