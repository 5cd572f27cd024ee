import { RoundSession } from '../../dist/round-session.js'
import { testUpperBound } from '../../../../test/support/limits.js'
import { waitForever, withSimulation } from '../../../../test/support/timing.js'

testUpperBound(
  'ms for a reply in mempool sync',
  9999,
  withSimulation(async (simulation, replyDelayMs) => {
    const { clock } = simulation
    const unresponsiveExchange = { request: waitForever }
    const session = new RoundSession({ peers: { clock } }, unresponsiveExchange, 'peer', { getDelayMs: () => 0 })
    void session.sendQuery({})
    await simulation.run(replyDelayMs)
    return !session.signal.aborted
  })
)
