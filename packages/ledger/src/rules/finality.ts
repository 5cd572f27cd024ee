/**
 * Depth alone is not enough: after a longer partition each side would have its own final blocks, permanently. So depth
 * is counted from the oldest of the authorities' latest blocks.
 */
import { Buffer } from 'node:buffer'
import { asBuffer } from '@chainmesh/core'
import type { Schedule } from '../schedule.js'
import type { StateReader, StateWriter, StoreChain } from '@chainmesh/store'

// About eight minutes at the default interval, long after an authority that restarts on a stale head has caught up.
const FINALITY_DEPTH = 1000
// Finalising is a commit of its own, so it is done for many blocks at a time.
const FINALITY_STEP = 100

const LAST_SIGNED_PREFIX = Buffer.from('last signed')
const HEIGHT_BYTES = 6

export function recordSigner(authority: Uint8Array, height: number, state: StateWriter): void {
  const value = Buffer.allocUnsafe(HEIGHT_BYTES)
  value.writeUIntBE(height, 0, HEIGHT_BYTES)
  state.put(getLastSignedKey(authority), value)
}

/** Advances the chain's finality as its head grows, until the returned function is called. */
export function followFinality(chain: StoreChain, schedule: Schedule): () => void {
  let isFinalizing = false
  const advanceFinality = (): void => {
    const { height, finalized } = chain.status()
    const requiredHeight = finalized + FINALITY_STEP + FINALITY_DEPTH
    if (isFinalizing || height < requiredHeight) return
    const minSignedHeight = Math.min(
      ...schedule.authorities.map(authority => readLastSignedHeight(authority, chain.state))
    )
    if (minSignedHeight < requiredHeight) return
    isFinalizing = true
    // The next head retries after a failure. A disk error also fails the imports, which report it.
    void chain
      .finalize(chain.hashAt(minSignedHeight - FINALITY_DEPTH)!)
      .finally(() => {
        isFinalizing = false
      })
      // The head may have moved meanwhile, and may not move again.
      .then(advanceFinality)
      .catch(() => {})
  }
  chain.on('head', advanceFinality)
  return () => {
    chain.off('head', advanceFinality)
  }
}

function readLastSignedHeight(authority: Uint8Array, state: StateReader): number {
  const value = state.get(getLastSignedKey(authority))
  return value === undefined ? 0 : asBuffer(value).readUIntBE(0, HEIGHT_BYTES)
}

function getLastSignedKey(authority: Uint8Array): Uint8Array {
  return Buffer.concat([LAST_SIGNED_PREFIX, authority])
}
