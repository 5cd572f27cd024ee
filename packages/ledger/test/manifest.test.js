import { sha256 } from '@chainmesh/core'
import { createGenesis, openLedger, signBlock, signTransfer } from '@chainmesh/ledger'
import test from 'ava'
import * as fc from 'fast-check'
import { ManifestSigner, ManifestVerifier } from '../dist/manifest.js'
import { Schedule } from '../dist/schedule.js'
import { alice, authorities, bob, createTempDirectory, flipBit } from './fixtures.js'

const INTERVAL_MS = 1000
const MAX_AGE_SLOTS = 10
const CURRENT_SLOT = 3000

const createId = text => sha256(Buffer.from(String(text)))
const getAuthority = slot => authorities[slot % authorities.length]
const formatVerdict = verdict => verdict && `${verdict.outcome} ${verdict.code}`

async function openTestLedger(t, { keys = authorities, networkName = 'test' } = {}) {
  const time = { nowMs: CURRENT_SLOT * INTERVAL_MS }
  const genesis = createGenesis({
    name: networkName,
    blockIntervalMs: INTERVAL_MS,
    authorities: authorities.map(({ address }) => address),
    accounts: []
  })
  const clock = { now: () => 0, wallTime: () => time.nowMs }
  const ledger = await openLedger({ path: await createTempDirectory(t), genesis, workers: 1, clock })
  t.teardown(ledger.close)
  for (const key of keys) ledger.manifestSigner.addKey(key)
  const { chain } = ledger
  const createBlock = (slot, { key = getAuthority(slot), txs = [] } = {}) =>
    signBlock(key, { network: chain.network, parent: chain.genesis, slot, txs })
  const signAndVerify = (slot, name) =>
    formatVerdict(chain.verifyManifest(createId(name), chain.signManifest(createBlock(slot), createId(name))))
  return { ...ledger, time, createBlock, signAndVerify }
}

test("a manifest is signed only with the slot's key, and for a block that this key signed", async t => {
  const key = getAuthority(CURRENT_SLOT)
  const { chain, createBlock, manifestSigner } = await openTestLedger(t, { keys: [key] })
  const [id, ownBlock] = [createId('a'), createBlock(CURRENT_SLOT)]
  t.is(chain.verifyManifest(id, chain.signManifest(ownBlock, id)), undefined)
  for (const block of [createBlock(CURRENT_SLOT + 1), createBlock(CURRENT_SLOT, { key: bob }), chain.genesis])
    t.is(chain.signManifest(block, id), undefined)
  manifestSigner.removeKey(key)
  t.is(chain.signManifest(ownBlock, id), undefined)
})

test('a manifest signature is invalid after any change, for another id and on another network', async t => {
  const { chain, createBlock } = await openTestLedger(t)
  const otherLedger = await openTestLedger(t, { networkName: 'other' })
  const id = createId('a')
  const signature = chain.signManifest(createBlock(CURRENT_SLOT), id)
  for (const forgery of [
    ...signature.keys().map(offset => flipBit(signature, offset)),
    signature.subarray(1),
    Buffer.concat([signature, Buffer.alloc(1)]),
    new Uint8Array()
  ])
    t.like(chain.verifyManifest(id, forgery), { outcome: 'invalid' })
  t.like(chain.verifyManifest(createId('b'), signature), { outcome: 'invalid' })
  t.like(otherLedger.chain.verifyManifest(id, signature), { outcome: 'invalid' })
  t.is(chain.verifyManifest(id, signature), undefined)
})

test('a slot takes two manifests, each any number of times', async t => {
  const { signAndVerify } = await openTestLedger(t)
  t.deepEqual(
    ['a', 'a', 'a', 'b', 'c', 'a', 'b'].map(name => signAndVerify(CURRENT_SLOT, name)),
    [undefined, undefined, undefined, undefined, 'obsolete TOO_MANY_MANIFESTS', undefined, undefined]
  )
  t.is(signAndVerify(CURRENT_SLOT - 1, 'd'), undefined)
})

test('a manifest of a future slot is refused until its time, and makes no other slot stale', async t => {
  const { signAndVerify, time } = await openTestLedger(t)
  t.is(signAndVerify(CURRENT_SLOT + 100, 'a'), 'refused FUTURE_SLOT')
  t.is(signAndVerify(CURRENT_SLOT + 1, 'b'), undefined, 'within the allowed clock skew')
  time.nowMs += 100 * INTERVAL_MS
  t.is(signAndVerify(CURRENT_SLOT + 100, 'a'), undefined)
})

test('a slot is stale by the head or a newer manifest, and not by a clock that is ahead', async t => {
  const { chain, createBlock, signAndVerify, time } = await openTestLedger(t)
  time.nowMs += 86_400_000
  await chain.import([createBlock(CURRENT_SLOT)])
  t.is(signAndVerify(CURRENT_SLOT - MAX_AGE_SLOTS - 1, 'a'), 'obsolete STALE_SLOT')
  t.is(signAndVerify(CURRENT_SLOT - MAX_AGE_SLOTS, 'b'), undefined)
  t.is(signAndVerify(CURRENT_SLOT + MAX_AGE_SLOTS + 1, 'c'), undefined)
  t.is(signAndVerify(CURRENT_SLOT, 'd'), 'obsolete STALE_SLOT')
})

test('in any order of manifests, heads and times, no slot takes three and none is invalid', async t => {
  const { chain, createBlock } = await openTestLedger(t)
  const { network } = chain
  const schedule = new Schedule({ authorities: authorities.map(key => key.publicKey), intervalMs: INTERVAL_MS })
  const signer = new ManifestSigner(network, schedule)
  for (const key of authorities) signer.addKey(key)
  const slots = fc.integer({ min: 1, max: 14 })
  const steps = fc.array(fc.record({ slot: slots, idIndex: fc.nat(5), headSlot: slots, clockSlot: slots }), {
    minLength: 60,
    maxLength: 60
  })
  await fc.assert(
    fc.property(steps, sequence => {
      let step
      const verifier = new ManifestVerifier({
        network,
        schedule,
        readWallTime: () => step.clockSlot * INTERVAL_MS,
        readHeadSlot: () => step.headSlot
      })
      const passedBySlot = new Map()
      for (step of sequence) {
        const id = createId(step.idIndex)
        const verdict = verifier.verify(id, signer.sign(createBlock(step.slot), id))
        t.not(verdict?.outcome, 'invalid')
        if (verdict === undefined) t.true(passedBySlot.getOrInsert(step.slot, new Set()).add(step.idIndex).size <= 2)
      }
    }),
    { seed: 1, numRuns: 20 }
  )
})

test('the precheck covers every byte, and gives the same result at any time', async t => {
  const { chain, createBlock } = await openTestLedger(t)
  const transfer = { network: chain.network, to: bob.publicKey, amount: 1n, fee: 1n, nonce: 0n }
  const txs = [flipBit(signTransfer(alice, transfer), 100)]
  // Were this refused, a node whose clock is behind would penalise the peers that prechecked and forwarded it.
  const futureBlock = createBlock(CURRENT_SLOT + 100, { txs })
  t.is(chain.precheckBlock(futureBlock), undefined)
  t.like(await chain.import([futureBlock]), [{ outcome: 'invalid' }])
  for (const offset of futureBlock.keys())
    t.like(chain.precheckBlock(flipBit(futureBlock, offset)), { outcome: 'invalid' })
})
