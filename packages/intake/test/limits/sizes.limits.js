/** The default limits of the orphan pool. */
import { OrphanPool, resolveOrphanLimits } from '../../dist/orphan-pool.js'
import { createArray, KIB, MIB, testUpperBound } from '../../../../test/support/limits.js'

// The overhead of an entry, and of one dependency key of one byte.
const OVERHEAD_BYTES = 256 + 64 + 1

function areAllOrphansRetained(sizes, ageMs = 0) {
  const pool = new OrphanPool(resolveOrphanLimits(MIB))
  sizes.forEach((itemBytes, index) =>
    pool.add(`${index}`, index, { owner: `${index % 8}`, bytes: itemBytes - OVERHEAD_BYTES, needs: ['x'] }, 0)
  )
  pool.expire(ageMs)
  return pool.size === sizes.length
}

testUpperBound("bytes of all peers' early items", 64 * MIB, bytes =>
  areAllOrphansRetained(createArray(Math.ceil(bytes / 1e6), index => Math.min(1e6, bytes - index * 1e6)))
)
testUpperBound('ms for which an early item is buffered', 119_999, ageMs => areAllOrphansRetained([KIB], ageMs))
