// The tasks extension of the stateless revision, for subject.mjs.

export const extensions = { "io.modelcontextprotocol/tasks": {} };

const tasks = new Map();

export const isOffered = (params) =>
  params._meta?.["io.modelcontextprotocol/clientCapabilities"]?.extensions?.["io.modelcontextprotocol/tasks"];

export const unable = () =>
  Promise.reject({ code: -32021, message: "this takes tasks", data: { requiredCapabilities: { extensions } } });

// Makes a task that does `work` once each of `inputRequests` has been answered.
export function create(work, inputRequests = {}) {
  const now = new Date().toISOString();
  const head = { taskId: `task-${tasks.size}`, createdAt: now, lastUpdatedAt: now, ttlMs: 60000, pollIntervalMs: 50 };
  const task = { head, work, inputRequests, state: {} };
  tasks.set(head.taskId, task);
  advance(task);
  return { resultType: "task", ...head, status: task.state.status };
}

function advance(task) {
  const { inputRequests } = task;
  task.state = Object.keys(inputRequests).length ? { status: "input_required", inputRequests } : { status: "working" };
  if (task.state.status !== "working") return;
  Promise.resolve(task.work()).then(
    (result) => settle(task, { status: "completed", result: { resultType: "complete", ...result } }),
    (error) => settle(task, { status: "failed", error }),
  );
}

function settle(task, state) {
  if (["working", "input_required"].includes(task.state.status)) task.state = state;
  return {};
}

const ofTask = (act) => (params) => {
  if (!isOffered(params)) return unable();
  const task = tasks.get(params.taskId);
  return task ? act(task, params) : Promise.reject({ code: -32602, message: "no such task" });
};

export const methods = {
  "tasks/get": ofTask((task) => ({ ...task.head, ...task.state })),
  "tasks/cancel": ofTask((task) => settle(task, { status: "cancelled" })),
  "tasks/update": ofTask((task, { inputResponses = {} }) => {
    for (const key in inputResponses) delete task.inputRequests[key];
    if (task.state.status === "input_required") advance(task);
    return {};
  }),
};
