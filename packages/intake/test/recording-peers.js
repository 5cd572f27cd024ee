import { EventEmitter } from 'node:events'
import { ManualClock } from '@chainmesh/testkit'

/** A mock node manager that records reports, with a manual clock. */
export class RecordingPeers extends EventEmitter {
  reports = []
  clock = new ManualClock()

  list() {
    return []
  }
  listBanEvidence() {
    return []
  }
  getClockOffset() {}
  get(id) {
    return { id }
  }
  report(peer, { type }) {
    this.reports.push(`${peer} ${type}`)
  }
}
