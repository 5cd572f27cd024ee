import test from 'ava'
import * as fc from 'fast-check'
import { listSetBits } from '../dist/bitmap.js'
import { ChunkedBlock } from '../dist/chunks/chunked-block.js'
import { BlockManifest } from '../dist/chunks/manifest.js'
import { getMaxSlotWaitMs, UploadPlan } from '../dist/chunks/upload-plan.js'

const ENVELOPE = new Uint8Array(2 * 1024 * 1024)
const MANIFEST = BlockManifest.create(ENVELOPE, new Uint8Array(32), ENVELOPE.length)
const STEP_MS = 100

const peerArbitrary = fc.record({
  capabilities: fc.subarray(['block-precheck', 'block-manifests']).map(names => new Set(names)),
  // 0 is a peer that never requests, and 1 is one that keeps its slot for as long as it can.
  chunksPerStep: fc.constantFrom(0, 1, 1, 20, 200)
})

test('a peer is offered each chunk once, only at a stage that it takes, and within the stated wait', async t => {
  await fc.assert(
    fc.property(
      fc.array(peerArbitrary, { minLength: 1, maxLength: 20 }),
      fc.boolean(),
      fc.constantFrom(undefined, 'prechecked', 'accepted'),
      (peerInits, isSigned, stage) => {
        const block = Object.assign(new ChunkedBlock(MANIFEST, ENVELOPE), {
          stage,
          signature: isSigned ? Uint8Array.of(1) : undefined
        })
        const plan = new UploadPlan(block)
        const peers = peerInits.map((init, index) => ({
          ...init,
          id: `${index}`,
          limits: {},
          offered: [],
          requestedCount: 0
        }))
        const takesSignature = ({ capabilities }) => isSigned && capabilities.has('block-manifests')
        const verifiers = peers.filter(takesSignature)
        for (const peer of peers)
          plan.addPeer(
            peer,
            takesSignature(peer) ? { index: verifiers.indexOf(peer), count: verifiers.length } : undefined
          )
        const endMs = Math.max(
          getMaxSlotWaitMs(ENVELOPE.length),
          verifiers.length > 0 ? (MANIFEST.chunkCount + 1) * STEP_MS : 0
        )
        for (let now = 0; now <= endMs; now += STEP_MS) {
          plan.assignSlots(now)
          for (const peer of peers) {
            const announcement = plan.takeAnnouncement(peer.id)
            if (announcement?.manifest && (announcement.signature !== undefined) !== takesSignature(peer)) return false
            peer.offered.push(...listSetBits(announcement?.chunks ?? new Uint8Array(0)))
            for (const index of peer.offered.slice(peer.requestedCount, peer.requestedCount + peer.chunksPerStep))
              peer.requestedCount += Number(plan.recordRequest(peer.id, index, now))
          }
        }
        return peers.every(peer => {
          const { offered, capabilities, chunksPerStep } = peer
          const takesStage = stage === 'accepted' || (stage === 'prechecked' && capabilities.has('block-precheck'))
          if (new Set(offered).size < offered.length) return false
          if (takesSignature(peer) && chunksPerStep === 0) return offered.length > 0
          return offered.length === (takesStage || takesSignature(peer) ? MANIFEST.chunkCount : 0)
        })
      }
    ),
    { seed: 1, numRuns: 150 }
  )
  t.pass()
})
