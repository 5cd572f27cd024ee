import { execFile } from 'node:child_process'
import { setTimeout as sleep } from 'node:timers/promises'
import { promisify } from 'node:util'

const FAST_RETRY_OPTIONS = { retryDelayMs: 5, maxRetryDelayMs: 20, followIntervalMs: 10, maxAttempts: 10_000 }

export const createPayload = (index, overrides) => ({
  txid: `ab${index.toString(16).padStart(6, '0')}`,
  tx: Uint8Array.of(1, index >> 8, index),
  ...overrides
})

/** Polls, because the status may be in another process, which emits no event here. */
export async function waitUntil(getResult) {
  for (;;) {
    const result = await getResult()
    if (result) return result
    await sleep(5)
  }
}

/** A mock network and wallet that record their calls. `onBroadcast` determines the result of each broadcast. */
export class MockNetwork {
  sentPayloads = []
  promotedPayloads = []
  rollbacks = []
  errors = []
  lookupResults = new Map()
  onBroadcast = payload => {
    this.acceptTx(payload)
  }

  acceptTx({ txid }) {
    this.lookupResults.set(txid, { state: 'pending' })
  }

  get init() {
    return {
      ...FAST_RETRY_OPTIONS,
      broadcast: async (payload, options) => {
        this.sentPayloads.push(payload)
        return this.onBroadcast(payload, options)
      },
      lookup: async ({ txid }) => this.lookupResults.get(txid) ?? { state: 'absent' },
      promote: payload => {
        this.promotedPayloads.push(payload)
      },
      rollback: (payload, failure) => {
        this.rollbacks.push({ payload, failure })
      },
      onError: error => {
        this.errors.push(error)
      }
    }
  }
}

/** Resolves with the entry's result once it has `status`. An inline queue retries only on a call of `retry`. */
export const waitForStatus = async (queue, { txid }, status, isFinished) =>
  waitUntil(async () => {
    const result = await (queue.isAsync ? queue.status(txid) : queue.retry(txid))
    return result?.status === status && (isFinished === undefined || result.finished === isFinished) && result
  })

/** Returns an array to which the events of `queue` are appended. */
export function recordEvents(queue) {
  const events = []
  for (const name of ['confirmed', 'unconfirmed', 'final', 'needsAttention'])
    queue.on(name, (result, payload) => events.push({ name, result, payload }))
  return events
}

export function closeAtTeardown(t, queue) {
  t.teardown(async () => queue.close())
  return queue
}

export const runScript = async (script, env) =>
  promisify(execFile)(process.execPath, ['--input-type=module', '--eval', script], { env })

/** A mock store that reports itself as durable and discards all writes. A test may replace `write`. */
export const createStubStore = () => ({ durable: true, load: () => [], close: async () => {}, write: async () => {} })
