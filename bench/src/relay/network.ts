import { subscribe, unsubscribe } from 'node:diagnostics_channel'
import { setTimeout as delay } from 'node:timers/promises'
import { randomLinks, seededRandom, SharedLink, startProxy } from '@chainmesh/testkit'
import { multiaddr } from '@multiformats/multiaddr'
import { Traffic } from './traffic.ts'
import type { BenchNode, Contender } from './contenders.ts'
import type { Random } from '@chainmesh/core'
import type { TcpProxy } from '@chainmesh/testkit'
import type { Socket } from 'node:net'

export const NODE_COUNT = 16
const PEER_COUNT = 7

const LINKS = randomLinks(NODE_COUNT, PEER_COUNT, seededRandom(1))

/** A link's one-way delay, from 5 to 150 ms. */
export function drawLinkDelayMs(random: Random): number {
  return 5 + random() * 145
}

export interface Network {
  nodes: BenchNode[]
  traffic: Traffic
  /** All the bytes that have crossed the hosts' sockets, each counted once. */
  getSocketBytes(): number
}

/**
 * Runs `callback` on a network of the contender's hosts, always with the same links. `getDelayMs` returns each link's
 * one-way delay. With it, `hostBytesPerSecond` limits each direction of all a host's connections together.
 */
export async function withNetwork<Result>(
  contender: Contender,
  callback: (network: Network) => Promise<Result>,
  getDelayMs?: () => number,
  hostBytesPerSecond?: number
): Promise<Result> {
  const traffic = new Traffic(NODE_COUNT)
  const sockets: Socket[] = []
  const proxies: TcpProxy[] = []
  const onAccepted = (message: unknown): void => {
    const { socket } = message as { socket: Socket }
    if (!proxies.some(({ port }) => port === socket.localPort)) sockets.push(socket)
  }
  const nodes = await Promise.all(
    Array.from({ length: NODE_COUNT }, async (_, node) => contender(tx => traffic.deliver(node, tx)))
  )
  const hostLinks = hostBytesPerSecond === undefined ? [] : nodes.map(() => new SharedLink(hostBytesPerSecond))
  subscribe('net.server.socket', onAccepted)
  try {
    await Promise.all(
      LINKS.map(async ([from, to]) => {
        const target = nodes[to]!.host.getMultiaddrs()[0]!
        const links = { diallerLink: hostLinks[from], targetLink: hostLinks[to] }
        const proxy =
          getDelayMs === undefined ? undefined : await startProxy({ target, delayMs: getDelayMs(), ...links })
        if (proxy !== undefined) proxies.push(proxy)
        await nodes[from]!.host.dial(multiaddr(proxy?.address ?? target))
      })
    )
    await Promise.all(
      nodes.map(async (node, index) => node.waitForPeers(LINKS.filter(link => link.includes(index)).length))
    )
    const result = await callback({
      nodes,
      traffic,
      getSocketBytes: () => sockets.reduce((sum, socket) => sum + socket.bytesRead + socket.bytesWritten, 0)
    })
    if (sockets.length !== LINKS.length)
      throw new Error(`${sockets.length} connections were made for ${LINKS.length} links`)
    return result
  } finally {
    unsubscribe('net.server.socket', onAccepted)
    await Promise.all(nodes.map(async ({ host }) => host.stop()))
    await Promise.all(proxies.map(async proxy => proxy.close()))
  }
}

/** Publishes single transactions at random nodes and times, then waits until all have reached every node. */
export async function publishAtRate(
  { nodes, traffic }: Network,
  txCount: number,
  { txsPerSecond, random, onPublish }: { txsPerSecond: number; random: Random; onPublish?: () => void }
): Promise<void> {
  const startedAt = performance.now()
  for (let index = 0; index < txCount; index++) {
    await delay(Math.max(0, startedAt + ((index + random()) * 1000) / txsPerSecond - performance.now()))
    onPublish?.()
    await nodes[Math.floor(random() * NODE_COUNT)]!.publish([traffic.createTx()])
  }
  await traffic.waitForInFlight(0)
}
