import test from 'ava'
import { encode, encodingLength } from 'uint8-varint'

export const [KIB, MIB] = [2 ** 10, 2 ** 20]
export const createArray = (count, createElement) => Array.from({ length: count }, (_, index) => createElement(index))

/** Declares a test that `attempt(limit, t)` succeeds, and that `attempt(limit + step, t)` throws `expectedError`. */
export function testRejectionAbove(
  description,
  limit,
  expectedError,
  attempt,
  step = typeof limit === 'bigint' ? 1n : 1
) {
  test(`${description}: ${limit} is accepted, and ${limit + step} is rejected`, async t => {
    await t.notThrowsAsync(async () => attempt(limit, t))
    await t.throwsAsync(async () => attempt(limit + step, t), expectedError)
  })
}

/** Declares a test that `isWithin` returns true for `limit` and false for `limit + step`. */
export function testUpperBound(description, limit, isWithin, step = 1) {
  test(`${description}: ${limit} is within the bound, and ${limit + step} exceeds it`, async t => {
    t.true(await isWithin(limit, t), 'at the limit')
    t.false(await isWithin(limit + step, t), 'past the limit')
  })
}

/** Pads a protobuf message to `bytes` with an unknown field. */
export function padMessage(message, bytes) {
  const remainingBytes = bytes - message.length - 1
  const length = remainingBytes - encodingLength(remainingBytes)
  return Buffer.concat([message, Uint8Array.of((15 << 3) | 2), encode(length)], bytes)
}

/** A simulated link with no delay, so that no rate limiter refills during a test. */
export const ZERO_DELAY_LINK = { latencyMs: 0, bytesPerSecond: Infinity }

/** Whether `run()` settles without advancing the simulated time. */
export async function completesImmediately(simulation, run) {
  const startedAt = simulation.clock.now()
  await simulation.settle(run())
  return simulation.clock.now() === startedAt
}

/** A distinct 32-byte id, which is much cheaper than a hash. */
export function createId(index) {
  const id = Buffer.alloc(32)
  id.writeUInt32LE(index)
  return id
}
