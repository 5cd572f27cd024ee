/**
 * Preloaded into a `ServerProcess`. It exits the process with its parent, and enforces partitions. On loopback only the
 * dialler can identify both ends of a connection, so the proxies cannot enforce them.
 */
import { subscribe } from 'node:diagnostics_channel'
import { isMainThread } from 'node:worker_threads'
import { STOP_TIMEOUT_MS, UNREACHABLE_VARIABLE } from './preload-protocol.js'
import type { PartitionUpdate } from './preload-protocol.js'
import type { Socket } from 'node:net'

function exitWithParent(): void {
  const exitProcess = (): void => {
    setTimeout(() => process.kill(process.pid, 'SIGKILL'), STOP_TIMEOUT_MS).unref()
    if (!process.emit('SIGTERM', 'SIGTERM')) process.exit()
  }
  if (process.connected) process.once('disconnect', exitProcess)
  else exitProcess()
}

function enforcePartition(unreachable: number[]): void {
  const portsBySocket = new Map<Socket, number>()
  const closeIfUnreachable = (socket: Socket, port: number): void => {
    if (!unreachable.includes(port)) return
    const connectionError = Object.assign(
      new Error(`connect ECONNREFUSED: port ${port} is blocked by a simulated network partition`),
      { code: 'ECONNREFUSED' }
    )
    socket.destroy(socket.connecting ? connectionError : undefined)
  }

  subscribe('net.client.socket', message => {
    const { socket } = message as { socket: Socket }
    socket.once('close', () => portsBySocket.delete(socket))
    socket.on('connectionAttempt', (_address, port) => {
      portsBySocket.set(socket, port)
      // Node still uses the socket after this event. No byte is written before the next tick.
      process.nextTick(closeIfUnreachable, socket, port)
    })
  })

  process.on('message', (update: Partial<PartitionUpdate> | null) => {
    if (update?.testkitUpdateId === undefined) return
    unreachable = update.unreachable!
    for (const [socket, port] of portsBySocket) closeIfUnreachable(socket, port)
    process.send!(update, () => {})
  })
}

// The program's own threads and forks inherit this module, and must not be affected.
const initialPorts = process.env[UNREACHABLE_VARIABLE]
if (isMainThread && initialPorts !== undefined) {
  delete process.env[UNREACHABLE_VARIABLE]
  enforcePartition(JSON.parse(initialPorts) as number[])
  exitWithParent()
  process.channel?.unref()
}
