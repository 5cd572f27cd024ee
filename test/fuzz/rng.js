import { seededRandom } from '@chainmesh/testkit'
import { createRng } from '../simulation/rng.js'

/** Extends the simulation's `rng` with indexes and bytes. */
export function createFuzzRng(seed) {
  const rng = createRng({ random: seededRandom(seed) })
  return {
    ...rng,
    nextIndex: length => rng.nextInt(0, length - 1),
    nextBytes: length => Buffer.from(Array.from({ length }, () => rng.nextInt(0, 255)))
  }
}
