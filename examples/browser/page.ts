/** The page is a peer: it has its own chain and pool, and gets everything but the genesis from other peers. */
import { noise } from '@libp2p/noise'
import { webSockets } from '@libp2p/websockets'
import { yamux } from '@libp2p/yamux'
import { asError, chainmesh, isRejection, parseHex } from 'chainmesh/plugins'
import { createLibp2p } from 'libp2p'
import { showProblem, WallView } from './view.js'
import { createWall, encodeNote } from './wall.js'
import type { NetworkConfig } from './network.js'

async function joinNetwork(): Promise<void> {
  const { genesis, bootstrap } = (await (await fetch('network.json')).json()) as NetworkConfig
  const wall = createWall(parseHex(genesis, 'the genesis'))
  const host = await createLibp2p({
    start: false,
    transports: [webSockets()],
    connectionEncrypters: [noise()],
    streamMuxers: [yamux()],
    // In a browser, libp2p by default dials neither a private address nor a WebSocket without TLS.
    connectionGater: { denyDialMultiaddr: () => false },
    connectionMonitor: { abortConnectionOnPingFailure: false },
    services: chainmesh({ ...wall, bootstrap, nodeManager: { agent: 'Browser' } })
  })
  const { nodeManager, nodeState, txRelay } = host.services

  const view = new WallView({ ...wall, nodeManager, nodeState, peerId: host.peerId.toString() })
  view.onPost(async text => {
    const note = encodeNote(text)
    view.markAsOwn(note)
    const [verdict] = await txRelay.publish([note])
    return isRejection(verdict!) ? verdict.reason : undefined
  })
  await host.start()
}

await joinNetwork().catch((error: unknown) => {
  showProblem(
    `The page could not start: ${asError(error).message}. Check that the command is still running, and reload.`
  )
})
