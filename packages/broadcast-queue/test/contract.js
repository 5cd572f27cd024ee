/** The tests that every queue must pass. Each queue's test file calls `testQueueContract`. */
import { BroadcastError } from '@chainmesh/broadcast-queue'
import { closeAtTeardown, createPayload, MockNetwork, recordEvents, waitForStatus, waitUntil } from './fixtures.js'
import { createSpendChain, requireParents } from './spend-service.js'

const throwServiceError = (code = 'ECONNRESET') => {
  throw Object.assign(new Error(`injected failure with code ${code}`), { code })
}

/**
 * @param test ava's `test`, or a variant such as `test.skip`
 * @param createStorage creates empty storage for `t`, and returns a function that opens a queue on it
 */
export function testQueueContract(test, { name, isAsync, createStorage }) {
  const getTxids = payloads => payloads.map(({ txid }) => txid)
  const testQueue = (title, body) =>
    test(`${name} ${title}`, async t => {
      const openOnStorage = await createStorage(t)
      const network = new MockNetwork()
      const openQueue = async init => closeAtTeardown(t, await openOnStorage({ ...network.init, ...init }))
      await body(t, { network, openQueue, openOnStorage })
    })

  testQueue("broadcasts once, and promotes with the caller's context", async (t, { network, openQueue }) => {
    const queue = await openQueue({ lookup: undefined })
    const payload = createPayload(1, { context: { inputs: [Uint8Array.of(7)], change: 2n ** 70n } })
    t.is(queue.isAsync, isAsync)
    t.is(await queue.status(payload.txid), undefined)
    await Promise.all([queue.enqueue(payload), queue.enqueue(payload)])
    await waitForStatus(queue, payload, 'completed', true)
    t.like(await queue.enqueue(payload), { txid: payload.txid, status: 'completed' })
    t.like(await queue.status(`0x${payload.txid.toUpperCase()}`), { status: 'completed' })
    t.deepEqual(
      network.sentPayloads.map(({ tx }) => tx),
      [payload.tx]
    )
    t.deepEqual(
      network.promotedPayloads.map(({ context }) => context),
      [payload.context]
    )
    t.like(await queue.counts(), { completed: 1, queued: 0, sending: 0, failed: 0 })
  })

  testQueue('emits each change of confirmation once, although a listener throws', async (t, { network, openQueue }) => {
    const queue = await openQueue()
    queue.on('confirmed', () => throwServiceError())
    queue.on('final', async () => throwServiceError())
    const events = recordEvents(queue)
    const payload = createPayload(1, { context: 'rent' })
    await queue.enqueue(payload)
    await waitForStatus(queue, payload, 'completed')
    for (const [lookupResult, eventCount] of [
      [{ state: 'confirmed', final: false }, 1],
      [{ state: 'pending' }, 2],
      [{ state: 'confirmed', final: true }, 4]
    ]) {
      network.lookupResults.set(payload.txid, lookupResult)
      await waitUntil(async () => (await queue.status(payload.txid)) && events.length >= eventCount)
    }
    t.deepEqual(
      events.map(event => [event.name, event.result.finished, event.payload.context]),
      [
        ['confirmed', false, 'rent'],
        ['unconfirmed', false, 'rent'],
        ['confirmed', true, 'rent'],
        ['final', true, 'rent']
      ]
    )
    await waitUntil(() => network.errors.length === 3)
    t.deepEqual([network.sentPayloads.length, network.promotedPayloads.length], [1, 1])
  })

  testQueue('emits needsAttention when it runs out of attempts', async (t, { network, openQueue }) => {
    network.onBroadcast = () => throwServiceError()
    const queue = await openQueue({ maxAttempts: 1 })
    const events = recordEvents(queue)
    await queue.enqueue(createPayload(1))
    await waitUntil(() => events.length > 0)
    t.like(events, [{ name: 'needsAttention', result: { status: 'needsAttention', error: { kind: 'serviceError' } } }])
  })

  testQueue('gives rollback the replacing transaction of an entry or its parent', async (t, { network, openQueue }) => {
    const [parent, child] = [1, 2].map(index => createPayload(index, { orderKey: 'ann' }))
    network.onBroadcast = ({ txid }) => {
      if (txid === child.txid) return 'unproven'
      throw new BroadcastError('doubleSpend', 'test rejection', { replacedBy: Uint8Array.of(0xcd) })
    }
    const queue = await openQueue()
    for (const payload of [parent, child]) await queue.enqueue(payload)
    await waitUntil(() => network.rollbacks.length === 2)
    t.deepEqual(
      network.rollbacks.map(({ failure }) => failure.replacedBy),
      ['cd', 'cd']
    )
  })

  for (const failureKind of ['doubleSpend', 'invalidTx']) {
    testQueue(`rolls back on ${failureKind}`, async (t, { network, openQueue }) => {
      network.onBroadcast = () => {
        throw new BroadcastError(failureKind, 'test rejection')
      }
      const queue = await openQueue()
      await queue.enqueue(createPayload(1))
      t.deepEqual((await waitForStatus(queue, createPayload(1), 'failed', true)).error, {
        kind: failureKind,
        reason: 'test rejection'
      })
      t.deepEqual(
        network.rollbacks.map(({ payload, failure }) => [payload.context, failure.kind]),
        [[undefined, failureKind]]
      )
      t.deepEqual([network.sentPayloads.length, network.promotedPayloads.length], [1, 0])
    })
  }

  testQueue('broadcasts once when the response is lost', async (t, { network, openQueue }) => {
    network.onBroadcast = payload => {
      network.acceptTx(payload)
      throwServiceError()
    }
    const queue = await openQueue()
    await queue.enqueue(createPayload(1))
    await waitForStatus(queue, createPayload(1), 'completed')
    await waitUntil(() => network.promotedPayloads.length > 0)
    t.deepEqual([network.sentPayloads.length, network.promotedPayloads.length, network.rollbacks.length], [1, 1, 0])
  })

  testQueue(
    'retries the same bytes after a timeout, and does not treat its own first copy as a double spend',
    async (t, { network, openQueue }) => {
      let signal
      network.onBroadcast = async (payload, options) => {
        if (network.sentPayloads.length > 1) {
          network.acceptTx(payload)
          throwServiceError('doubleSpend')
        }
        signal = options.signal
        await new Promise(() => {})
      }
      const queue = await openQueue({ timeoutMs: 50 })
      const payload = createPayload(1)
      await queue.enqueue(payload)
      payload.tx.fill(0)
      await waitForStatus(queue, payload, 'completed')
      t.true(signal.aborted)
      t.deepEqual(
        network.sentPayloads.map(({ tx }) => tx),
        [createPayload(1).tx, createPayload(1).tx]
      )
      t.deepEqual(network.rollbacks, [])
    }
  )

  testQueue(
    'sets needsAttention when a retry is rejected and there is no lookup hook',
    async (t, { network, openQueue }) => {
      network.onBroadcast = () => throwServiceError(network.sentPayloads.length > 1 ? 'doubleSpend' : 'ECONNRESET')
      const queue = await openQueue({ lookup: undefined })
      await queue.enqueue(createPayload(1))
      t.is((await waitForStatus(queue, createPayload(1), 'needsAttention')).error.kind, 'doubleSpend')
      t.deepEqual(network.rollbacks, [])
    }
  )

  testQueue('abandons only a transaction that is not on the network', async (t, { network, openQueue }) => {
    network.onBroadcast = () => throwServiceError()
    const queue = await openQueue()
    const [lostPayload, deliveredPayload] = [createPayload(1), createPayload(2)]
    await Promise.all([queue.enqueue(lostPayload), queue.enqueue(deliveredPayload)])
    await waitUntil(() => network.sentPayloads.length >= 2)
    network.acceptTx(deliveredPayload)
    t.like(await queue.abandon(lostPayload.txid), { status: 'failed', finished: true })
    t.like(await queue.abandon(deliveredPayload.txid), { status: 'completed' })
    t.deepEqual(
      network.rollbacks.map(({ payload }) => payload.txid),
      [lostPayload.txid]
    )
    await t.throwsAsync(queue.abandon('ff'), { code: 'NOT_FOUND' })
    await t.throwsAsync(queue.retry('ff'), { code: 'NOT_FOUND' })
  })

  testQueue('calls a failing hook until it succeeds, without broadcasting again', async (t, { network, openQueue }) => {
    let callCount = 0
    const queue = await openQueue({
      lookup: undefined,
      promote: () => {
        if (++callCount < 3) throwServiceError()
      }
    })
    await queue.enqueue(createPayload(1))
    await waitForStatus(queue, createPayload(1), 'completed', true)
    t.deepEqual([callCount, network.errors.length, network.sentPayloads.length], [3, 2, 1])
  })

  testQueue('continues when onError throws', async (t, { openQueue }) => {
    let callCount = 0
    const queue = await openQueue({
      lookup: undefined,
      promote: () => {
        if (++callCount < 2) throwServiceError()
      },
      onError: () => throwServiceError()
    })
    t.like(await queue.enqueue(createPayload(1)), { txid: createPayload(1).txid })
    await waitForStatus(queue, createPayload(1), 'completed', true)
  })

  testQueue('follows an entry through a reorganisation to a final block', async (t, { network, openQueue }) => {
    const queue = await openQueue()
    const payload = createPayload(1)
    await queue.enqueue(payload)
    await waitForStatus(queue, payload, 'completed')
    network.lookupResults.set(payload.txid, { state: 'confirmed', final: false })
    await waitForStatus(queue, payload, 'confirmed', false)
    network.lookupResults.delete(payload.txid)
    await waitForStatus(queue, payload, 'completed')
    network.lookupResults.set(payload.txid, { state: 'confirmed', final: true })
    await waitForStatus(queue, payload, 'confirmed', true)
    t.deepEqual([network.sentPayloads.length, network.promotedPayloads.length, network.rollbacks.length], [2, 1, 0])
  })

  testQueue(
    'rolls back a replaced entry only once the conflicting transaction is final',
    async (t, { network, openQueue }) => {
      const queue = await openQueue()
      const payload = createPayload(1)
      await queue.enqueue(payload)
      await waitForStatus(queue, payload, 'completed')
      network.lookupResults.set(payload.txid, { state: 'replaced', final: false })
      await waitForStatus(queue, payload, 'replaced', false)
      t.deepEqual(network.rollbacks, [])
      network.lookupResults.set(payload.txid, { state: 'replaced', final: true })
      await waitForStatus(queue, payload, 'replaced', true)
      t.deepEqual([network.sentPayloads.length, network.rollbacks.length], [1, 1])
    }
  )

  testQueue(
    'names the invalid field of a payload, and rejects enqueue when full or closed',
    async (t, { network, openQueue }) => {
      network.onBroadcast = () => throwServiceError()
      const queue = await openQueue({ maxEntries: 2 })
      for (const [field, value] of [
        ['txid', ''],
        ['tx', 'ab'],
        ['orderKey', 7],
        ['context', () => {}]
      ]) {
        await t.throwsAsync(queue.enqueue(createPayload(1, { [field]: value })), {
          code: 'BAD_PAYLOAD',
          message: new RegExp(`"${field}"`)
        })
      }
      for (const index of [1, 2, 1]) await queue.enqueue(createPayload(index))
      await t.throwsAsync(queue.enqueue(createPayload(3)), { code: 'QUEUE_FULL' })
      await queue.abandon(createPayload(1).txid)
      await queue.enqueue(createPayload(3))
      await queue.close()
      await t.throwsAsync(queue.enqueue(createPayload(4)), { code: 'QUEUE_CLOSED' })
    }
  )

  testQueue('prunes a finished entry', async (t, { openQueue }) => {
    const queue = await openQueue({ lookup: undefined, retentionMs: 30 })
    await queue.enqueue(createPayload(1))
    await waitUntil(async () => (await queue.status(createPayload(1).txid)) === undefined)
    t.is((await queue.counts()).completed, 0)
  })

  /** With these options, an entry is processed only when it is woken. */
  const NO_POLLING = { followIntervalMs: Infinity, retryDelayMs: Infinity, maxRetryDelayMs: Infinity }
  const pollStatus = async (queue, { txid }, status, isFinished = false) =>
    waitUntil(async () => {
      const result = await queue.status(txid)
      return result.status === status && result.finished === isFinished
    })

  testQueue(
    'resends a lost chain parents first, when only its last entry is looked up',
    async (t, { network, openQueue }) => {
      const orphanTxids = requireParents(network, 'doubleSpend')
      const queue = await openQueue(NO_POLLING)
      const payloads = createSpendChain(25)
      for (const payload of payloads) await queue.enqueue(payload)
      await waitUntil(() => network.promotedPayloads.length === 25)
      network.lookupResults.clear()
      await queue.retry(payloads.at(-1).txid)
      await waitUntil(() => network.lookupResults.size === 25)
      t.deepEqual(getTxids(network.sentPayloads.slice(25)), getTxids(payloads))
      t.deepEqual([orphanTxids, network.rollbacks, network.promotedPayloads.length], [[], [], 25])
    }
  )

  for (const failureKind of ['doubleSpend', 'invalidTx']) {
    testQueue(
      `does not roll back a new child whose lost parent is reported as ${failureKind}`,
      async (t, { network, openQueue }) => {
        requireParents(network, failureKind)
        const queue = await openQueue({ followIntervalMs: Infinity })
        const payloads = createSpendChain(4)
        for (const payload of payloads.slice(0, 3)) await queue.enqueue(payload)
        await waitUntil(() => network.promotedPayloads.length === 3)
        network.lookupResults.clear()
        await queue.enqueue(payloads[3])
        await waitForStatus(queue, payloads[3], 'completed')
        t.deepEqual(network.rollbacks, [])
      }
    )
  }

  testQueue('rolls back a rejected entry whose predecessors are on the network', async (t, { network, openQueue }) => {
    const [parent, child] = createSpendChain(2)
    network.onBroadcast = payload =>
      payload.txid === parent.txid ? network.acceptTx(payload) : throwServiceError('doubleSpend')
    const queue = await openQueue()
    for (const payload of [parent, child]) await queue.enqueue(payload)
    await pollStatus(queue, child, 'failed', true)
    t.deepEqual(getTxids(network.rollbacks.map(({ payload }) => payload)), [child.txid])
  })

  testQueue('does not promote a transaction that is only buffered', async (t, { network, openQueue }) => {
    network.onBroadcast = () => 'unproven'
    const queue = await openQueue()
    await queue.enqueue(createPayload(1))
    await waitForStatus(queue, createPayload(1), 'unproven')
    t.deepEqual(network.promotedPayloads, [])
    network.acceptTx(createPayload(1))
    await waitForStatus(queue, createPayload(1), 'completed')
    await waitUntil(() => network.promotedPayloads.length === 1)
  })

  for (const onMissingParent of ['unproven', 'doubleSpend']) {
    testQueue(
      `fails descendants that are ${onMissingParent} with their rejected parent`,
      async (t, { network, openQueue }) => {
        requireParents(network, onMissingParent)
        const payloads = createSpendChain(3)
        const independentPayload = createPayload(1, { orderKey: 'ann', context: {} })
        network.lookupResults.set(payloads[0].txid, { state: 'replaced', final: false })
        const queue = await openQueue(NO_POLLING)
        for (const payload of [...payloads, independentPayload]) await queue.enqueue(payload)
        for (const payload of payloads) await pollStatus(queue, payload, 'failed', true)
        await waitUntil(() => network.promotedPayloads.length > 0)
        t.deepEqual(getTxids(network.promotedPayloads), [independentPayload.txid])
        t.is(network.rollbacks.length, 3)
      }
    )

    testQueue(
      `fails a lost child (${onMissingParent}) once its parent's replacement is final`,
      async (t, { network, openQueue }) => {
        const orphanTxids = requireParents(network, onMissingParent)
        const [parent, child] = createSpendChain(2)
        const queue = await openQueue({ ...NO_POLLING, maxAttempts: 1 })
        for (const payload of [parent, child]) await queue.enqueue(payload)
        await waitUntil(() => network.promotedPayloads.length === 2)
        network.lookupResults.delete(child.txid)
        network.lookupResults.set(parent.txid, { state: 'replaced', final: false })
        t.like(await queue.retry(child.txid), { status: 'needsAttention' })
        t.deepEqual([orphanTxids, network.rollbacks], [[child.txid], []])
        network.lookupResults.set(parent.txid, { state: 'replaced', final: true })
        await queue.retry(parent.txid)
        await waitUntil(() => network.rollbacks.length === 2)
        await pollStatus(queue, child, 'failed', true)
      }
    )
  }

  testQueue(
    'tracks a confirmed entry until it is final, and rejects new entries when full',
    async (t, { network, openQueue }) => {
      network.onBroadcast = ({ txid }) => {
        network.lookupResults.set(txid, { state: 'confirmed', final: false })
      }
      const queue = await openQueue({ maxEntries: 2, maxRemembered: 1 })
      const payloads = [1, 2, 3].map(index => createPayload(index))
      for (const payload of payloads) {
        await queue.enqueue(payload)
        await waitForStatus(queue, payload, 'confirmed')
      }
      await t.throwsAsync(queue.enqueue(createPayload(4)), { code: 'QUEUE_FULL', message: /final/ })
      network.onBroadcast = payload => {
        network.acceptTx(payload)
      }
      network.lookupResults.clear()
      for (const payload of payloads) await waitForStatus(queue, payload, 'completed')
      t.is(network.sentPayloads.length, 6)
    }
  )

  testQueue('keeps a finished entry for an infinite retentionMs', async (t, { openQueue }) => {
    const queue = await openQueue({
      lookup: undefined,
      retentionMs: Infinity,
      timeoutMs: Infinity,
      maxEntries: Infinity
    })
    await queue.enqueue(createPayload(1))
    await pollStatus(queue, createPayload(1), 'completed', true)
    await t.throwsAsync(openQueue({ timeoutMs: NaN }), { code: 'BAD_OPTION', message: /timeoutMs/ })
    if (!isAsync) return
    await queue.close()
    t.like(await (await openQueue()).status(createPayload(1).txid), { status: 'completed' })
  })

  testQueue('calls the methods of a class instance with their this', async (t, { openOnStorage }) => {
    class Wallet {
      #calls = []
      get calls() {
        return this.#calls
      }
      broadcast() {
        this.#calls.push('broadcast')
        throwServiceError('doubleSpend')
      }
      lookup() {
        this.#calls.push('lookup')
        return { state: 'absent' }
      }
      rollback() {
        if (this.#calls.push('rollback') === 3) throwServiceError()
      }
      onError() {
        this.#calls.push('onError')
      }
      get balance() {
        throw new Error('the wallet is locked')
      }
      get retryDelayMs() {
        return 5
      }
    }
    const wallet = new Wallet()
    const queue = await openOnStorage(wallet)
    t.teardown(() => queue.close())
    await queue.enqueue(createPayload(1))
    await waitForStatus(queue, createPayload(1), 'failed', true)
    t.deepEqual(wallet.calls, ['broadcast', 'lookup', 'rollback', 'onError', 'rollback'])
  })

  if (!isAsync) return

  testQueue('sets needsAttention after maxAttempts, and resumes on retry', async (t, { network, openQueue }) => {
    network.onBroadcast = () => throwServiceError()
    const queue = await openQueue({ maxAttempts: 3 })
    await queue.enqueue(createPayload(1))
    t.like(await waitForStatus(queue, createPayload(1), 'needsAttention'), {
      attempts: 3,
      finished: false,
      error: { kind: 'serviceError' }
    })
    t.deepEqual([network.sentPayloads.length, network.rollbacks.length], [3, 0])
    network.onBroadcast = payload => {
      network.acceptTx(payload)
    }
    await queue.retry(createPayload(1).txid)
    await waitForStatus(queue, createPayload(1), 'completed')
  })

  testQueue("keeps each sender's order without blocking others", async (t, { network, openQueue }) => {
    let isFailing = true
    const acceptedPayloads = []
    network.onBroadcast = payload => {
      if (isFailing && payload.txid === createPayload(0).txid) throwServiceError()
      acceptedPayloads.push(payload)
      network.acceptTx(payload)
    }
    const queue = await openQueue()
    const payloads = Array.from({ length: 12 }, (_, index) =>
      createPayload(index, { orderKey: index % 2 === 0 ? 'ann' : 'bob' })
    )
    const getSenderTxids = (senderPayloads, sender) =>
      senderPayloads.filter(({ orderKey }) => orderKey === sender).map(({ txid }) => txid)
    await Promise.all(payloads.map(payload => queue.enqueue(payload)))
    await waitForStatus(queue, payloads[11], 'completed')
    t.deepEqual(getSenderTxids(acceptedPayloads, 'ann'), [])
    isFailing = false
    await waitForStatus(queue, payloads[10], 'completed')
    for (const sender of ['ann', 'bob'])
      t.deepEqual(getSenderTxids(acceptedPayloads, sender), getSenderTxids(payloads, sender))
  })

  testQueue('sends acknowledged entries in order after a restart', async (t, { network, openQueue }) => {
    network.onBroadcast = () => throwServiceError()
    const firstQueue = await openQueue()
    const payloads = [3, 1, 2].map(index => createPayload(index, { orderKey: 'ann', context: { index } }))
    for (const payload of payloads) await firstQueue.enqueue(payload)
    await firstQueue.close()

    network.onBroadcast = payload => {
      network.acceptTx(payload)
    }
    await waitForStatus(await openQueue(), payloads[2], 'completed')
    await waitUntil(() => network.promotedPayloads.length === 3)
    t.deepEqual(
      network.sentPayloads.slice(-3).map(({ tx, context }) => [tx, context]),
      payloads.map(({ tx, context }) => [tx, context])
    )
    t.deepEqual(network.rollbacks, [])
  })

  testQueue('requires a broadcaster', async (t, { openQueue }) => {
    await t.throwsAsync(openQueue({ broadcast: undefined }), { code: 'BAD_OPTION' })
  })
}
