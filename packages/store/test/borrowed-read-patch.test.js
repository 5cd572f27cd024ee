import test from 'ava'
import { open } from 'lmdb'
import { borrowValue } from '../dist/lmdb/borrowed-read-patch.js'
import { createTempDirectory } from './fixtures/chains.js'

for (const byteLength of [1, 512, 1_000_000]) {
  test(`lmdb's getBinaryFast reads a value of ${byteLength} bytes from the given transaction`, async t => {
    const db = open({ path: createTempDirectory(t), noSubdir: false, encoding: 'binary' })
    t.teardown(() => db.close())
    const originalValue = Buffer.alloc(byteLength, 1)
    await db.put('key', originalValue)
    const transaction = db.useReadTransaction()
    t.teardown(() => transaction.done())
    await Promise.all(['key', 'laterKey'].map(key => db.put(key, Buffer.alloc(byteLength + 1, 2))))
    db.resetReadTxn()
    t.true(originalValue.equals(borrowValue(db, 'key', { transaction })))
    t.is(borrowValue(db, 'laterKey', { transaction }), undefined)
  })
}
