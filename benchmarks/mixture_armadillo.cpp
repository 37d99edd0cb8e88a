// Armadillo's side of benchmarks/mixture_speed.py.
//
//   mixture_armadillo time    diag|full MODEL ROWS N_ROWS REPEATS prints seconds, then the version
//   mixture_armadillo density diag|full MODEL ROWS N_ROWS         prints each row's log density
//   mixture_armadillo learn   diag|full MODEL ROWS N_ROWS K       fits K components and saves MODEL
//
// ROWS holds raw doubles, one row after another.
#include <armadillo>
#include <cstdio>
#include <string>

template <typename Model>
int run(const std::string& job, const char* path, const arma::mat& rows, int number) {
  Model model;
  if (job == "learn") {
    return !(model.learn(rows, number, arma::maha_dist, arma::random_subset, 10, 20, 1e-10, false) &&
             model.save(path));
  }
  if (!model.load(path)) return 1;
  if (job == "density") {
    for (double value : arma::rowvec(model.log_p(rows))) std::printf("%.17g\n", value);
    return 0;
  }
  // EM stops early once the likelihood stands still, so each step is timed from the same model.
  // What learn() does besides is timed with no steps, and taken off.
  double seconds[2] = {1e9, 1e9};
  for (int repeat = 0; repeat < number; ++repeat) {
    for (int steps : {0, 1}) {
      Model copy = model;
      arma::wall_clock clock;
      clock.tic();
      if (!copy.learn(rows, model.n_gaus(), arma::eucl_dist, arma::keep_existing, 0, steps, 1e-10, false))
        return 1;
      seconds[steps] = std::min(seconds[steps], clock.toc());
    }
  }
  std::printf("%.9f %d.%d\n", seconds[1] - seconds[0], ARMA_VERSION_MAJOR, ARMA_VERSION_MINOR);
  return 0;
}

int main(int argc, char** argv) {
  arma::mat rows;
  if (argc < 6 || !rows.load(argv[4], arma::raw_binary)) return 2;
  const arma::uword n_rows = std::stoul(argv[5]);
  rows.reshape(rows.n_elem / n_rows, n_rows);
  const int number = argc > 6 ? std::stoi(argv[6]) : 0;
  return std::string(argv[2]) == "diag" ? run<arma::gmm_diag>(argv[1], argv[3], rows, number)
                                        : run<arma::gmm_full>(argv[1], argv[3], rows, number);
}
