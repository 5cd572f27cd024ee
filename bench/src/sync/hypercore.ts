import { Buffer } from 'node:buffer'
import { once } from 'node:events'
import { connect, createServer } from 'node:net'
import { pipeline } from 'node:stream'
import Hypercore from 'hypercore'
import { generateBatches } from './contender.ts'
import type { AddressInfo, Socket } from 'node:net'
import type { Contender } from './contender.ts'

// The default over TCP is 48 blocks in flight. It was measured fastest near this value, and slower with a `linear`
// range.
const IN_FLIGHT = 128

function startReplication(core: Hypercore, socket: Socket, initiator: boolean): void {
  // The downloader's exit resets the socket. An earlier error surfaces as a download timeout.
  pipeline(socket, core.replicate(initiator), socket, () => {})
}

/**
 * Hypercore over TCP and its own Noise stream, checking each block against the Merkle tree and storing it in RocksDB.
 */
export const contender: Contender = {
  async seed(directory, workload) {
    const core = new Hypercore(directory)
    for (const batch of generateBatches(workload)) await core.append(batch)
    const server = createServer({ noDelay: true }, socket => {
      startReplication(core, socket, false)
    }).listen(0, '127.0.0.1')
    await once(server, 'listening')
    return `${core.key.toString('hex')}:${(server.address() as AddressInfo).port}`
  },

  async startDownloader(directory, { blocks }, address) {
    const [key, port] = address.split(':') as [string, string]
    const core = new Hypercore(directory, Buffer.from(key, 'hex'), { inflightRange: [IN_FLIGHT, IN_FLIGHT] })
    await core.ready()
    return {
      async download() {
        startReplication(core, connect({ host: '127.0.0.1', port: Number(port), noDelay: true }), true)
        await core.download({ start: 0, end: blocks }).done()
      },
      readBlock: async index => (await core.get(index, { wait: false }))!
    }
  }
}
