import { fromKey, parseHex, sha256 } from '@chainmesh/core'
import test from 'ava'

test('a hash, a key or parsed hex retains at most a small slab', t => {
  t.true(sha256(Uint8Array.of(1)).buffer.byteLength <= 512)
  t.true(fromKey('k'.repeat(32)).buffer.byteLength <= 512)
  t.true(parseHex('ab'.repeat(250), 'the transaction').buffer.byteLength <= 2048)
  t.is(parseHex('ab'.repeat(10_000), 'the block').buffer.byteLength, 10_000)
})

test('parsed hex that may be a key has a buffer of its own', t => {
  for (const text of ['ab'.repeat(32), `0x${'ab'.repeat(32)}`]) {
    t.is(parseHex(text, 'the seed', 32).buffer.byteLength, 32)
  }
})

test('sha256 still works after the buffer of a hash is transferred', t => {
  const expectedHash = Buffer.from(sha256(Uint8Array.of(1)))
  sha256(Uint8Array.of(2)).buffer.transfer()
  t.deepEqual(sha256(Uint8Array.of(1)), expectedHash)
})
