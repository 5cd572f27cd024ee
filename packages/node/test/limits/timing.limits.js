/** The RPC server's stop timeout and the sampling intervals, each checked 1 ms before and at its expiry. */
import { once } from 'node:events'
import { request } from 'node:http'
import { mock } from 'node:test'
import { ManualClock } from '@chainmesh/testkit'
import test from 'ava'
import { CALL_BODY, startRpcNode } from './nodes.js'
import { testRejectionAbove } from '../../../../test/support/limits.js'

testRejectionAbove(
  'ms for an RPC call to finish after a stop',
  2999,
  { code: 'ECONNRESET' },
  async (callDurationMs, t) => {
    const callStart = Promise.withResolvers()
    const node = await startRpcNode(t, { rpcMethods: { getOne: async () => new Promise(callStart.resolve) } })
    const response = once(request(node.rpcUrl, { method: 'POST', agent: false }).end(CALL_BODY), 'response')
    const resolveCall = await callStart.promise
    mock.timers.enable({ apis: ['setTimeout'] })
    void node.stop()
    mock.timers.tick(callDurationMs)
    mock.timers.reset()
    resolveCall(1)
    t.is((await response)[0].resume().statusCode, 200)
  }
)

test('a node takes a sample every second, and retains it for two minutes', async t => {
  const clock = new ManualClock({ realImmediates: true })
  const node = await startRpcNode(t, { nodeManager: { clock } })
  const startedAt = clock.now()
  const fetchSampleTimeRange = async () => {
    const { samples } = await (await fetch(`${node.rpcUrl}/status.json`)).json()
    return [samples[0].at - startedAt, samples.at(-1).at - startedAt]
  }
  for (let second = 0; second < 120; second++) await clock.run(1000)
  await clock.run(999)
  t.deepEqual(await fetchSampleTimeRange(), [0, 120_000])
  await clock.run(1)
  t.deepEqual(await fetchSampleTimeRange(), [1000, 121_000])
})
