/**
 * @packageDocumentation
 *
 * The state machine that downloads chunks from many peers at once. The protocol that uses it sends the requests, and
 * verifies and stores the chunks.
 */
export { Download } from './download.js'
export { DownloadScheduler, type DownloadSchedulerInit } from './download-scheduler.js'
export type { ChunkRequest } from './download-source.js'
