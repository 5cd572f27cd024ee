import { Buffer } from 'node:buffer'
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import {
  generateKey,
  loadAccountKey,
  loadAuthorityKey,
  saveAccountKey,
  saveAuthorityKey
} from '@chainmesh/ledger/client'
import { createNode, loadIdentity } from '@chainmesh/node'
import { RpcClient } from '@chainmesh/node/rpc-client'
import { MemoryChain, MemoryPool } from '@chainmesh/testkit'
import test from 'ava'

/**
 * Makes all later pooled buffers share one slab. Returns a function that searches the slab for a secret, as bytes or
 * hex.
 */
function watchBufferPool() {
  Buffer.poolSize = 16 * 1024 * 1024
  let slab
  do slab = Buffer.allocUnsafe(1024).buffer
  while (slab.byteLength < Buffer.poolSize)
  return secret => {
    const bytes = typeof secret === 'string' ? new TextEncoder().encode(secret) : new Uint8Array(secret)
    return [bytes, new TextEncoder().encode(bytes.toHex())].some(encoding => Buffer.from(slab).includes(encoding))
  }
}

const isInBufferPool = watchBufferPool()
const directory = mkdtempSync(join(tmpdir(), 'chainmesh-secrets-'))
test.after.always(() => rmSync(directory, { recursive: true }))

test('the buffer pool watcher finds what is pooled', t => {
  const secret = crypto.randomUUID()
  t.false(isInBufferPool(secret))
  Buffer.from(secret)
  t.true(isInBufferPool(secret))
})

test('passphrases and seeds stay out of the buffer pool', async t => {
  const [key, passphrase] = [generateKey(), crypto.randomUUID()]
  await saveAccountKey(join(directory, 'account.json'), key, passphrase)
  await saveAuthorityKey(join(directory, 'authority.json'), key)
  const accountKey = await loadAccountKey(join(directory, 'account.json'), passphrase)
  const authorityKey = await loadAuthorityKey(join(directory, 'authority.json'))
  t.deepEqual(accountKey.sign(Uint8Array.of(1)), authorityKey.sign(Uint8Array.of(1)))
  t.is(structuredClone(accountKey.sign(Uint8Array.of(1))).buffer.byteLength, 64)
  t.deepEqual([passphrase, key.exportSeed()].map(isInBufferPool), [false, false])
})

test('identity keys and RPC tokens stay out of the buffer pool', async t => {
  const [privateKey, token] = [await loadIdentity(join(directory, 'identity.json')), crypto.randomUUID()]
  const startNode = async init => {
    const node = await createNode({ chain: new MemoryChain(), mempool: new MemoryPool(), ...init })
    t.teardown(node.stop)
    return node
  }
  const node = await startNode({ privateKey, rpc: { token } })
  const peer = await startNode({ services: { identityKey: components => components.privateKey } })
  await peer.host.dial(node.host.getMultiaddrs())
  await new RpcClient(node.rpcUrl, { token }).call('node_status')
  const seeds = [privateKey, peer.services.identityKey].map(({ raw }) => raw.subarray(0, 32))
  t.deepEqual([token, ...seeds].map(isInBufferPool), [false, false, false])
})

test('a disposed key neither signs nor exports its seed', t => {
  const key = generateKey()
  key[Symbol.dispose]()
  t.throws(() => key.sign(Uint8Array.of(1)), { code: 'KEY_DISPOSED' })
  t.throws(() => key.exportSeed(), { code: 'KEY_DISPOSED' })
})
