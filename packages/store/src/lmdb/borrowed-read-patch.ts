/**
 * Depends on two undocumented properties of lmdb's `getBinaryFast`: it accepts the `transaction` option of `get`, and
 * it returns a shared buffer on which only `length` is overridden. The documented `getBinary` copies the whole record,
 * even if the caller needs only a few bytes of it.
 */
import type { Transaction } from 'lmdb'

interface FastReader<Key> {
  getBinaryFast(key: Key, options: { transaction: Transaction }): Uint8Array | undefined
}

/** The value of `key` in `options.transaction`, as a view that the next read of any table invalidates. */
export function borrowValue<Key>(
  db: FastReader<Key>,
  key: Key,
  options: { transaction: Transaction }
): Uint8Array | undefined {
  const sharedBuffer = db.getBinaryFast(key, options)
  return sharedBuffer && new Uint8Array(sharedBuffer.buffer, sharedBuffer.byteOffset, sharedBuffer.length)
}
